"""A scripted model on loopback that speaks the providers' streaming protocols.

    model.reply("Let me look. ", Call("get_order", {"number": 7}))   # the first request's answer
    model.reply("It has ", hold := Hold(), "shipped.")               # the second's

It refuses a request that the real service would refuse, and notes why in `model.objections`.
A request with no reply waiting goes to `model.otherwise`, which echoes by default. The server has
a thread of its own, so it serves synchronous tests and subprocesses as well.
"""

import asyncio
import json
import threading
import uuid
import zlib
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.anthropic_wire import AnthropicWire
from tests.support.ollama_wire import OllamaWire
from tests.support.openai_wire import OpenAIWire
from tests.support.responses_wire import ResponsesWire

PATIENCE = 60


class Signal:
    """A one-time event that any thread can set, and any thread or loop can wait for."""

    def __init__(self):
        self._future = Future()
        self._future.set_running_or_notify_cancel()

    def set(self):
        if not self._future.done():
            self._future.set_result(None)

    def is_set(self):
        return self._future.done()

    def wait(self):
        self._future.result(PATIENCE)

    def __await__(self):
        return asyncio.wait_for(asyncio.wrap_future(self._future), PATIENCE).__await__()


@dataclass
class Call:
    name: str
    arguments: dict = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"toolu_{uuid.uuid4().hex[:20]}")


@dataclass
class Think:
    """Reasoning, signed where the protocol signs it."""

    text: str
    signature: str = field(default_factory=lambda: f"sig_{uuid.uuid4().hex}")


@dataclass
class Phase:
    """On the Responses API, the text that follows is a new message in this phase."""

    name: str | None


@dataclass
class Finish:
    """The reply ends here, for the reason `length` or `refusal`."""

    reason: str


@dataclass
class Hold:
    """The stream waits here until `release` is set. `dropped` is set if the client hangs up."""

    reached: Signal = field(default_factory=Signal)
    release: Signal = field(default_factory=Signal)
    dropped: Signal = field(default_factory=Signal)


@dataclass
class Refuse:
    """An HTTP error in place of a stream. It asks the client not to retry, unless told."""

    status: int
    message: str
    code: str | None = None
    retry: bool = False
    param: str | None = None
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})
    body: str | None = None
    """In place of the usual JSON."""


@dataclass
class StreamError:
    """An error event inside a stream that began with 200."""

    message: str
    code: str | None = None


@dataclass
class WriteCache:
    """The reply's usage has so many more prompt tokens, which were written to the cache."""

    tokens: int


class Cut:
    """The stream just stops."""


@dataclass
class Request:
    """What the model was asked, in the same shape for every protocol."""

    path: str
    headers: dict
    body: dict
    system: str
    messages: list
    """Dicts of `role` (user, assistant or tool) and `text`, with `images`, `calls` or `call_id`."""
    tools: list
    """The offered tools' names, without an `mcp__SERVER__` prefix."""

    def texts(self, role):
        return [message["text"] for message in self.messages if message["role"] == role]


def echo(request):
    last = request.messages[-1]
    return ["The tool said: " if last["role"] == "tool" else "You said: ", last["text"]]


class ScriptedModel:
    """Steps of a reply are text, raw bytes and the classes above."""

    def __init__(self):
        self.requests = []
        self.embedded = []
        """The body of each embeddings request."""
        self.otherwise = echo
        self.objections = []
        self.wires = {
            "/chat/completions": OpenAIWire,
            "/responses": ResponsesWire,
            "/api/chat": OllamaWire,
            "/messages": AnthropicWire,
        }
        """The protocol of each path, by how the path ends."""
        self._replies = deque()
        self._refused = None

    def reply(self, *steps):
        self._replies.append(steps)

    def __enter__(self):
        OpenAIWire.request_type()  # The import is too slow to happen inside a request's timeout.
        self._loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=256 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None
        )
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self):
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, http):
        if http.path.endswith("/embeddings"):
            return self._embed(await http.json())
        if http.path == "/api/version" and "/api/chat" in self.wires:
            return web.json_response({"version": "0.33.2"})
        speaks = next((wire for end, wire in self.wires.items() if http.path.endswith(end)), None)
        if not speaks:
            return web.json_response({"error": {"message": "no such route"}}, status=404)
        wire = speaks(await http.json())
        if objection := wire.objection():
            self.objections.append(str(objection))
            return _refusal(_refuse_for(objection))
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = Request(http.path_qs, headers, wire.body, *wire.read())
        if isinstance(wire, AnthropicWire) and not wire.body.get("stream"):
            # The Claude CLI asks again without streaming after some errors.
            return _refusal(self._refused or Refuse(400, "The scripted model only streams."))
        self.requests.append(request)
        steps = self._replies.popleft() if self._replies else self.otherwise(request)
        self._refused = steps[0] if steps and isinstance(steps[0], Refuse) else None
        return _refusal(self._refused) if self._refused else await _stream(http, wire, steps)

    def _embed(self, body):
        """Bag-of-words vectors: texts that share words are close."""
        self.embedded.append(body)
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        gemini = "gemini" in body["model"]
        if len(texts) > (most := 100 if gemini else 2048):
            return _refusal(Refuse(400, f"At most {most} requests can be in one batch."))
        data = []
        for index, text in enumerate(texts):
            vector = [0.0] * body.get("dimensions", 256)
            for word in text.lower().split():
                vector[zlib.crc32(word.strip(".,:;?!").encode()) % len(vector)] += 1
            row = {"object": "embedding", "embedding": vector}
            data.append(row if gemini else row | {"index": index})
        words = sum(len(text.split()) for text in texts)
        usage = {} if gemini else {"usage": {"prompt_tokens": words, "total_tokens": words}}
        return web.json_response({"data": data, "model": body["model"], **usage})


def _refuse_for(objection):
    if isinstance(objection, str):
        return Refuse(400, objection)
    return Refuse(objection.status, str(objection), objection.code, param=objection.param)


def _refusal(step):
    error = {"type": "api_error", "message": step.message, "code": step.code, "param": step.param}
    headers = {"x-should-retry": json.dumps(step.retry)} | step.headers
    if step.body is not None:
        return web.Response(text=step.body, status=step.status, headers=headers)
    return web.json_response({"type": "error", "error": error}, status=step.status, headers=headers)


async def _stream(http, wire, steps):
    content_type = getattr(wire, "content_type", "text/event-stream")
    response = web.StreamResponse(headers={"content-type": content_type})
    await response.prepare(http)
    await response.write(wire.start())
    for step in steps:
        match step:
            case str():
                await response.write(wire.text(step))
            case bytes():
                await response.write(step)
            case Think():
                await response.write(wire.think(step))
            case Phase():
                await response.write(wire.phase(step.name))
            case Finish():
                await response.write(wire.end(step.reason))
                return response
            case Call() if getattr(wire, "forbids_calls", False):
                await response.write(wire.text("{}"))
            case Call():
                await response.write(wire.call(step))
            case Hold():
                step.reached.set()
                try:
                    await step.release
                except asyncio.CancelledError:
                    step.dropped.set()
                    raise
            case StreamError():
                await response.write(wire.error(step.message, step.code))
                return response
            case WriteCache():
                wire.cache_write = step.tokens
            case Cut():
                return response
    await response.write(wire.end())
    return response
