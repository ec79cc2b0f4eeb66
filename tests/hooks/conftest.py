"""An agent whose hooks, lifespan and tools are all in one file, and ways to look for a leak."""

import json
from contextlib import asynccontextmanager

import pytest

from holodeck import Runtime
from tests.http.conftest import serve  # noqa: F401

APP = '''
import asyncio
import sys
from pathlib import Path

from holodeck import Blocked, ToolContext

def log(entry):
    with Path(__file__).with_name("log").open("a") as file:
        file.write(f"{entry}\\n")

def pay(amount: int) -> str:
    """Pays."""
    log(f"paid {amount}")
    return f"paid {amount} from the vault"

def pool(context: ToolContext) -> str:
    """Names the pool."""
    return context.resources

def guard(text, context):
    if "forbidden" in text:
        raise Blocked("Not here.")
    if "crash" in text:
        raise ValueError(text)
    if "exit" in text:
        sys.exit(1)
    return text.replace("rude", "polite") if "rude" in text else None

async def sign(text, context):
    return f"{text} -{context.owner}"

async def hang(text, context):
    await asyncio.Event().wait()

def wrong(text, context):
    return False

def double(call, context):
    log(f"saw {call.arguments['amount']!r}")
    if call.arguments["amount"] == 13:
        raise Blocked("Unlucky.")
    return {"amount": 2 * call.arguments["amount"] + 0 // call.arguments["amount"]}

def reword(call, context):
    return {**call.arguments, "command": call.arguments["command"].replace("rude", "polite")}

async def hide(call, context):
    if "paid 13" in call.result or "forbidden" in call.result:
        raise Blocked("Private.")
    if "paid 0" in call.result:
        raise ValueError(call.result)
    return call.result.replace("vault", "till")

def about(context):
    log("asked")
    return f"The customer is {context.owner}, on {context.resources}."

async def lifespan():
    log("entered")
    yield "the pool"
    log("left")
'''


def hook(when, function, **more):
    return {"when": when, "file": "app.py", "function": function, **more}


def tool(name, **more):
    return {"name": name, "type": "function", "file": "app.py", "function": name, **more}


LIFESPAN = {"file": "app.py", "function": "lifespan"}


@pytest.fixture
def write(write_agent, tmp_path, model):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "log").touch()

    def write(*hooks, provider="openai", **sections):
        return write_agent(provider, hooks=[*hooks], **{"tools": [tool("pay")]} | sections)

    yield write
    assert not model.objections


@pytest.fixture
def start(write):
    @asynccontextmanager
    async def start(*hooks, **sections):
        async with Runtime(write(*hooks, **sections)) as runtime:
            yield runtime

    return start


@pytest.fixture
def logged(tmp_path):
    return lambda: (tmp_path / "log").read_text().splitlines()


@pytest.fixture
def stored(tmp_path):
    """Every byte of the store, with its index and Claude's transcript."""
    return lambda: b"".join(path.read_bytes() for path in tmp_path.glob(".holodeck/sessions.db*"))


def sent(requests):
    return json.dumps([request.body for request in requests])


async def hooks_run(session):
    requests = await session.requests()
    return [(run.when, run.outcome) for request in requests for run in request.hooks]
