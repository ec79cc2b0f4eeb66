"""Teams whose members each follow a script of their own."""

import pytest
import yaml

from tests.conftest import MODELS
from tests.support.model import echo

TOOLS = """
from pathlib import Path

from holodeck import ToolContext

async def _write(entry):
    with Path(__file__).with_name("ledger").open("a") as ledger:
        ledger.write(entry + "\\n")
    return f"did {entry}"

async def note(ticket: str) -> str:
    return await _write(ticket)

async def pay(ticket: str) -> str:
    return await _write(ticket)

async def whoami(context: ToolContext) -> str:
    return f"{context.owner} {' '.join(context.roles)} {context.session_id}"
"""


class Team:
    def __init__(self, folder, model):
        self._folder, self._model, self._scripts = folder, model, {}
        self._ledger = folder / "ledger"
        self._ledger.touch()
        (folder / "tools.py").write_text(TOOLS)
        model.otherwise = lambda request: self._scripts[_name(request)](request)

    def add(self, name, script=echo, *, tools=(), on="openai", approval="required", **sections):
        """Writes a member, which has `tools` and the functions above. `pay` needs approval."""
        own = [
            {"name": each, "type": "function", "file": "tools.py", "function": each}
            | ({"approval": approval} if each == "pay" else {})
            for each in ("note", "pay", "whoami")
        ]
        agent = {
            "name": name,
            "instructions": {"inline": f"You are <<{name}>>."},
            "tools": [*tools, *own],
            **sections,
            "model": {"provider": on, "name": MODELS[on]} | sections.get("model", {}),
        }
        self._scripts[name] = script
        (path := self._folder / f"{name}.yaml").write_text(yaml.safe_dump(agent))
        return path

    def requests(self, name):
        return [request for request in self._model.requests if _name(request) == name]

    def effects(self):
        """What the tools have done since this was last asked."""
        done = self._ledger.read_text().split()
        self._ledger.write_text("")
        return done


def _name(request):
    return request.system.partition("<<")[2].partition(">>")[0]


@pytest.fixture
def team(tmp_path, model, write_agent):
    yield Team(tmp_path, model)
    assert not model.objections
