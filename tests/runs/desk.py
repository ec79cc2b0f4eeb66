"""A help desk whose model does as the message says, alone or through a colleague.

`pay:a note:b` is one reply with two calls, and `pay:a > pay:b` two replies. An agent that has the
tool `billing` passes such a message down, once for each part between `|`. `sales` hands over.
Results are repeated in brackets, and anything else is echoed.
"""

import re
from pathlib import Path

import yaml

from holodeck import Caller
from tests.support.model import Call

LEAD = Caller("lee", ("leads",))
LEADS = {"approvers": ["leads"]}
SUMMARY = "They have talked."
TOOLS = """
import asyncio
from pathlib import Path

from holodeck import ToolContext

def _write(entry):
    with Path(__file__).with_name("ledger").open("a") as ledger:
        ledger.write(entry + "\\n")

async def note(ticket: str) -> str:
    _write(ticket)
    return f"noted {ticket}"

async def pay(ticket: str, context: ToolContext) -> str:
    _write(ticket)
    while ticket.startswith("slow") and not Path(__file__).with_name(ticket).exists():
        await asyncio.sleep(0.01)
    return f"paid {ticket} as {'/'.join([context.owner, *context.roles])}"
"""


class Desk:
    def __init__(self, folder: Path, provider="openai", name="scripted", shape="alone"):
        self.folder, self.shape = folder, shape
        self._model = {"provider": provider, "name": name}
        (folder / "tools.py").write_text(TOOLS)
        (folder / "ledger").touch()

    def write(self, approval=LEADS, *, tools=(), **sections):
        """The top agent's file. Whichever agent pays does so under `approval`."""
        if self.shape == "nested":
            self.agent("billing", approval)
            self.agent("middle", tools=[colleague("billing")])
            tools = [*tools, colleague("billing", file="middle.yaml")]
        elif self.shape != "alone":
            self.agent("billing", approval)
            tools = [*tools, colleague("billing", remember=self.shape == "remembering")]
        return self.agent("desk", approval, tools=tools, **sections)

    def agent(self, name, approval=None, *, tools=(), **sections):
        note, pay = (
            {"name": each, "type": "function", "file": "tools.py", "function": each}
            for each in ("note", "pay")
        )
        agent = {
            "name": name,
            "model": self._model,
            "instructions": {"inline": f"You are <<{name}>>."},
            "tools": [*tools, note, pay | ({"approval": approval} if approval else {})],
            **sections,
        }
        (path := self.folder / f"{name}.yaml").write_text(yaml.safe_dump(agent))
        return path

    def effects(self):
        """The ticket of each call that has run, in order."""
        return (self.folder / "ledger").read_text().split()

    def let_finish(self, ticket):
        """A payment whose ticket starts with `slow` runs until this is called."""
        (self.folder / ticket).touch()


def colleague(name, **options):
    return {"name": name, "type": "agent", "file": f"{name}.yaml", **options}


def speaker(request):
    return request.system.partition("<<")[2].partition(">>")[0]


def obey(request):
    """The model's script."""
    if not speaker(request):
        return [SUMMARY]
    start = max(n for n, message in enumerate(request.messages) if message["role"] == "user")
    said, since = request.messages[start]["text"], request.messages[start + 1 :]
    results = [message["text"] for message in since if message["role"] == "tool"]
    rounds = [re.findall(r"\b(pay|note|pick):(\w+)", part) for part in said.split(" > ")]
    done = sum(bool(message.get("calls")) for message in since)
    if said in request.tools and not done:
        return [Call(said)]
    if "billing" in request.tools and rounds[0]:
        if not done:
            return [Call("billing", {"message": part}) for part in said.split(" | ")]
    elif done < len(rounds) and rounds[done]:
        return [Call(tool, {"ticket": ticket}) for tool, ticket in rounds[done]]
    return [f"[{' + '.join(results)}]" if results else f"{speaker(request)} heard {said}"]


async def inbox(runtime, caller=LEAD):
    """The open requests, by their tickets."""
    page = await runtime.approvals(caller, limit=200)
    return {request.arguments["ticket"]: request for request in page.approvals}


async def decide(runtime, session, ticket, approve=True, reason=""):
    """Answer in the inbox, and give the reply of the turn that follows."""
    await runtime.decide((await inbox(runtime))[ticket].id, LEAD, approve, reason)
    return await (await session.join()).result()


async def answer(session, request, approve=True):
    return await (await session.approve(request.call_id, approve)).result()


async def calls_in(session, name="pay"):
    """The transcript's calls of one tool, by their tickets."""
    turns = (await session.transcript()).turns
    calls = (call for turn in turns for reply in turn.replies for call in reply.tool_calls)
    return {call.arguments["ticket"]: call for call in calls if call.name == name}
