"""Writes workflows whose steps keep a ledger of their own."""

import asyncio
import textwrap

import pytest
import yaml

from tests.conftest import MODELS

PRELUDE = """
import asyncio, dataclasses, os, time
from pathlib import Path
import holodeck
from holodeck import ToolContext

HERE = Path(__file__).parent

def note(*words):
    with open(HERE / "ledger", "a") as ledger:
        ledger.write(" ".join(map(str, words)) + "\\n")

async def do(what):
    note(what)
    return what

async def after(flag, what):
    note("began", what)
    while not (HERE / flag).exists():
        await asyncio.sleep(0.005)
    return await do(what)

def unless(flag, what, context: ToolContext):
    note(what, context.idempotency_key)
    if not (HERE / flag).exists():
        raise ValueError(f"no {flag}")
    return what
"""


@pytest.fixture
def write_flow(tmp_path, write_agent):
    """The function is named `run`. `agents` gives the sections of each agent that it can call."""

    def write(source, name="flow", agents=None, events=None, **sections):
        (tmp_path / f"{name}.py").write_text(PRELUDE + textwrap.dedent(source))
        block = {"file": f"{name}.py", "function": "run", "events": events}
        tools = sections.pop("tools", [])
        for member, own in (agents or {}).items():
            if own is not None:
                model = {"provider": "openai", "name": MODELS["openai"]}
                whole = {"name": member, "model": model, "instructions": {"inline": "Go."}} | own
                (tmp_path / f"{member}.yaml").write_text(yaml.safe_dump(whole))
            tools.append({"name": member, "type": "agent", "file": f"{member}.yaml"})
        path = tmp_path / f"{name}.yaml"
        path.write_text(
            yaml.safe_dump({"name": name, "workflow": block, "tools": tools} | sections)
        )
        return path

    return write


@pytest.fixture
def ledger(tmp_path):
    path = tmp_path / "ledger"
    return lambda: path.read_text().splitlines() if path.exists() else []


async def settled(session, condition=lambda run: run.status == "completed"):
    """The latest run, once the condition holds. A run that fails instead fails the test."""
    async with asyncio.timeout(60):
        while not condition(run := await session.run()):
            assert run.status != "failed", run.reply.failure
            await asyncio.sleep(0.01)
    return run


def waits_for(*names):
    def condition(run):
        awaited = sorted(wait.name for wait in run.waiting_for if wait.kind != "agent")
        return run.status == "suspended" and awaited == sorted(names)

    return condition
