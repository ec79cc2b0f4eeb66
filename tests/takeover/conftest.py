"""A shop's agent, whose `slow` tool runs until a test lets it end."""

from types import SimpleNamespace

import pytest

from tests.http.conftest import serve  # noqa: F401
from tests.support.stores import location  # noqa: F401
from tests.workflows.conftest import write_flow  # noqa: F401

TOOLS = """
import asyncio
from pathlib import Path

HERE = Path(__file__).parent

def _note(entry):
    with (HERE / "ledger").open("a") as ledger:
        ledger.write(entry + "\\n")
    return f"did {entry}"

async def slow() -> str:
    _note("began")
    while not (HERE / "go").exists():
        await asyncio.sleep(0.01)
    return _note("slow")

async def note() -> str:
    return _note("note")

async def pay() -> str:
    return _note("pay")
"""


@pytest.fixture
def shop(write_agent, model, tmp_path):
    (ledger := tmp_path / "ledger").touch()

    def agent(provider="openai", *, tools=(), **sections):
        tools = [{"name": "person", "type": "human"}, *tools]
        return write_agent(provider, functions=TOOLS, gated=["pay"], tools=tools, **sections)

    yield SimpleNamespace(
        agent=agent, effects=lambda: ledger.read_text().split(), go=(tmp_path / "go").touch
    )
    assert not model.objections
