"""Summaries with no `history` block, and from an embedder's own backend."""

from holodeck import Runtime, ToolCall
from tests.history.talking import at_rest, talk
from tests.support.model import Refuse
from tests.support.puppet import Puppet, PuppetSession

FULL = Refuse(400, "This model's maximum context length is 1000.", "context_length_exceeded")


async def test_past_max_messages_nothing_is_forgotten(write_agent, provider, model, writer):
    async with Runtime(write_agent(provider), max_messages=3) as runtime:
        await talk(runtime, range(4))
    assert "Message 0." in writer.read(0)
    assert "Gist 1" in str(model.requests[-1].messages)


async def test_a_full_context_with_no_summary_says_why(write_agent, model, writer):
    async with Runtime(write_agent()) as runtime:
        await talk(runtime, range(3), size=400)
        model.reply(FULL)
        writer.script.append([Refuse(401, "The key has expired.")])
        turn = await runtime.session("s").submit("And now?")
        failure = [event async for event in turn.events()][-1].failure
        await runtime.session("s").send("Still there?")
    assert "No summary could be made" in failure.message
    assert "The key has expired." in failure.message
    assert "Message 0." in str(model.requests[-1].messages)


async def test_an_own_backend_writes_its_summary_and_runs_no_tool(write_agent, model, monkeypatch):
    verdicts = []

    async def calls_a_tool(self, message, turn=None):
        if "<conversation>" in message:
            verdicts.append((await turn.gate.admit(ToolCall("c", "refund"))).action)
        yield "Gist" if "You write the summary" in message else "Fine."

    monkeypatch.setattr(PuppetSession, "send_streaming", calls_a_tool)
    async with Runtime(write_agent(), backend=Puppet(), max_messages=2) as runtime:
        await talk(runtime, range(2))
        await at_rest(runtime)
        assert (await runtime.session("s").transcript()).turns[-1].summary.text == "Gist"
    assert (verdicts, model.requests) == (["deny"], [])
