"""Clients that know the routes, and the tools that the tests' agents have."""

import base64
import json
from contextlib import contextmanager
from typing import NamedTuple

import httpx

CHAT = "/agent/demo/chat"
TOOLS = '''
from pathlib import Path

def add(a: int, b: int) -> int:
    """Adds."""
    return a + b

def refund(order: int) -> str:
    """Refunds an order."""
    with Path(__file__).with_name("refunds").open("a") as ledger:
        ledger.write(f"{order}\\n")
    return f"refunded {order}"
'''
SLOW_REFUND = '''
import asyncio
from pathlib import Path

async def slow_refund(order: int) -> str:
    """Takes effect, and then never returns."""
    with Path(__file__).with_name("refunds").open("a") as ledger:
        ledger.write(f"{order}\\n")
    await asyncio.Event().wait()
'''
WHOAMI = '''
from holodeck import ToolContext

def whoami(context: ToolContext) -> str:
    """Tells who is asking."""
    return f"{context.owner} {list(context.roles)} {context.claims['tenant']}"
'''
RESUME = {"recovery": "resume"}


class Frame(NamedTuple):
    id: str | None
    event: str | None
    data: dict


def frames(response):
    assert response.status_code == 200, response.read()
    assert response.headers["content-type"] == "text/event-stream"
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield Frame(fields.get("id"), fields.get("event"), json.loads(fields["data"]))
            fields = {}


def text_of(received, event="message_delta", field="content"):
    """The text that a client holds after these frames."""
    text = ""
    for frame in received:
        if frame.event == event:
            text += frame.data["delta"]
        elif frame.event == "reset":
            text = frame.data[field]
    return text


def reasoning_of(received):
    return text_of(received, "reasoning_delta", "reasoning")


def take_until(stream, event):
    taken = [next(stream)]
    while event not in (taken[-1].event, taken[-1].data.get("type")):
        taken.append(next(stream))
    return taken


def problem(response, status, error):
    """The problem's message, once its shape is checked."""
    body = response.json()
    assert (response.status_code, body.get("status"), body.get("error")) == (status, status, error)
    assert response.headers["content-type"] == "application/problem+json"
    assert {"type", "title", "retriable"} <= body.keys()
    assert body["detail"] == body["message"]
    return body["message"]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def refunds(folder):
    ledger = folder / "refunds"
    return [int(order) for order in ledger.read_text().split()] if ledger.exists() else []


def encoded(data):
    return base64.b64encode(data).decode()


def run_input(*messages, thread="s", **more):
    return {"threadId": thread, "runId": "run", "messages": messages, **more}


def user(id, content):
    return {"id": id, "role": "user", "content": content}


class Frontend:
    """One `HttpAgent` on the thread `s`. A run keeps `keep` of its messages and adds others."""

    def __init__(self, process):
        self._process = process

    def run(self, *add, **parameters):
        print(json.dumps({"add": add, **parameters}), file=self._process.stdin, flush=True)
        outcome = json.loads(self._process.stdout.readline())
        assert (outcome["error"], outcome["warnings"]) == (None, [])
        self.events, self.messages = outcome["events"], outcome["messages"]
        self.state = outcome["state"]
        self.said = [(message["role"], message.get("content")) for message in self.messages]
        return self.events[-1]


class Client(httpx.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, timeout=120, **options)
        self.url = url

    def chat(self, message, session_id="s", headers=None, **more):
        body = {"message": message, "session_id": session_id, **more}
        return self.post(CHAT, json=body, headers=headers)

    def say(self, message, session_id="s", **more):
        response = self.chat(message, session_id, **more)
        assert response.status_code == 200, response.text
        return response.json()

    @contextmanager
    def events(self, method, path, **options):
        with self.stream(method, path, **options) as response:
            yield frames(response)

    def streaming(self, message, session_id="s"):
        body = {"message": message, "session_id": session_id}
        return self.events("POST", f"{CHAT}/stream", json=body)

    def resuming(self, last_id, session_id="s"):
        headers = {"Last-Event-ID": last_id}
        return self.events("GET", f"/sessions/{session_id}/stream", headers=headers)

    def messages(self, session_id="s"):
        return self.get(f"/sessions/{session_id}").raise_for_status().json()["messages"]

    def said(self, session_id="s"):
        return [message["content"] for message in self.messages(session_id)]
