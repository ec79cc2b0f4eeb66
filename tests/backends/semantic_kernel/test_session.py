"""What a session yields and asks of the gate, and what it keeps for the model."""

import pytest

from holodeck import Message, Runtime
from holodeck.backends import (
    BackendSessionError,
    ModelReply,
    SessionState,
    TokenUsage,
    ToolCall,
    ToolResult,
    TurnContext,
)
from holodeck.backends.protocols import PastTurn, Verdict
from holodeck.messages.errors import ContextOverflowError
from holodeck.messages.values import Attachment
from tests.support.model import Call, Finish, Refuse

TOOLS = """
def add(a: int = 0, b: int = 0):
    return a + b

def pay(settings: str = ""):
    return f"paid {settings}"

def dump():
    return "x" * 5000
"""
TOTAL = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}


class NotingGate:
    def __init__(self, log):
        self.log = log

    async def admit(self, call, needs=None, *, rerun=False):
        self.log.append(("admit", call.id, needs))
        return Verdict("run")

    async def run(self, work):
        self.log.append(("run", (result := await work()).content))
        return result

    async def settle(self, result):
        self.log.append(("settle", result.call_id))

    def must_stop(self):
        return False


async def test_a_reply_is_reported_before_its_calls_pass_the_gate(open_session, write_agent, model):
    model.reply("On it.", Call("nothing", id="bad"), Call("pay", {"settings": "x"}, id="good"))
    session = await open_session(write_agent(functions=TOOLS, gated=["pay"]))
    log = []
    async for event in session.send_streaming("Pay", TurnContext(gate=NotingGate(log))):
        log.append(event)

    assert (log[0], type(log[1]), type(log[2])) == ("On it.", TokenUsage, ModelReply)
    assert log[2].calls == (ToolCall("good", "pay", {"settings": "x"}),)
    assert log[3:7] == [
        ("admit", "bad", None),
        ("settle", "bad"),
        ("admit", "good", "approval"),
        ("run", "paid x"),
    ]
    assert (type(log[-1]), log[-1].calls) == (ModelReply, ())


async def test_a_cut_turn_goes_on_with_its_calls_and_context(open_session, write_agent, model):
    done, left = ToolCall("done", "add", {}, "success", "0"), ToolCall("left", "add", {"a": 4})
    cut = PastTurn([Message("user", "Add"), Message("assistant", tool_calls=(left, done))])
    session = await open_session(write_agent(functions=TOOLS), SessionState([cut]))
    log = []
    await session.send("", TurnContext(context="Metric.", approved=[left], gate=NotingGate(log)))

    (request,) = model.requests
    assert log == [("admit", "left", None), ("run", "4")]
    assert request.texts("tool") == ["4", "0"]
    assert request.texts("user") == ["<context>\nMetric.\n</context>\n\nAdd"]


@pytest.mark.parametrize(("earlier", "requests"), [(0, 4), (2, 2)])
async def test_max_turns_counts_the_rounds_that_its_run_has_had(
    open_session, write_agent, model, earlier, requests
):
    model.otherwise = lambda request: [Call("add")]
    session = await open_session(write_agent(functions=TOOLS, openai={"max_turns": 3}))
    with pytest.raises(BackendSessionError, match=r"openai\.max_turns"):
        await session.send("Go", TurnContext(rounds=earlier))
    assert len(model.requests) == requests


async def test_an_empty_reply_fails_unless_something_explains_it(open_session, write_agent, model):
    session = await open_session(write_agent(functions=TOOLS))
    for steps in ([Call("add")], [], [Finish("length")], [Finish("refusal")], [" "]):
        model.reply(*steps)
    for message in ("after a result", "cut", "refused"):
        assert (await session.send(message)).response == ""
    with pytest.raises(BackendSessionError, match="reply was empty"):
        await session.send("plain")


async def test_a_turn_that_overflows_by_itself_costs_no_history(open_session, write_agent, model):
    facts = [PastTurn([Message("user", f"fact {n}"), Message("assistant", "OK")]) for n in range(3)]
    session = await open_session(write_agent(functions=TOOLS), SessionState(facts))
    model.reply(Call("dump"))
    model.reply(Refuse(400, "Too long", code="context_length_exceeded"))
    with pytest.raises(ContextOverflowError):
        await session.send("Dump")
    assert [len(request.texts("user")) for request in model.requests] == [4, 4]


@pytest.mark.parametrize("depth", [101, 400])
async def test_arguments_nested_too_deeply_are_an_error_result(
    open_session, write_agent, model, depth
):
    nested = []
    for _ in range(depth):
        nested = [nested]
    model.reply(Call("add", {"a": nested}))
    result = await (await open_session(write_agent(functions=TOOLS))).send("Add")
    assert result.response.endswith("nested more than 100 levels deep.")


async def test_a_results_images_reach_the_model(open_session, write_agent, write_google, model):
    class Showing(NotingGate):
        async def run(self, work):
            image = Attachment("chart", "image/png", b"\xfb\xffpixels")
            return ToolResult((await work()).call_id, "A chart", images=(image,))

    for write in (write_agent, write_google):
        model.reply(Call("add"))
        session = await open_session(write(functions=TOOLS))
        await session.send("Draw", TurnContext(gate=Showing([])))
        result, shown = model.requests[-1].messages[-2:]
        assert (result["text"], shown["images"]) == ("A chart", ["+/9waXhlbHM="])


async def test_a_repair_stays_in_its_turn_and_is_then_forgotten(write_agent, model):
    model.reply("Let me add.", Call("no_such_tool"))
    model.reply("Let me add.", Call("add", {"a": 1, "b": 2}))
    for text in ("Three.", '{"total": 3}', '{"total": 0}'):
        model.reply(text)
    path = write_agent(functions=TOOLS, response_format=TOTAL)
    async with Runtime(path, max_messages=2) as runtime:
        session = runtime.session()
        reply = await session.send("Add")
        await session.send("Again")

    assert (reply.content, reply.parsed) == ('{"total": 3}', {"total": 3})
    assert "not JSON" in model.requests[3].texts("user")[1]
    assert model.requests[4].texts("user") == ["Add", "Again"]
    assert "Three." not in model.requests[4].texts("assistant")
