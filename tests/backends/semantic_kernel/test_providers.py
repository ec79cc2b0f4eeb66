"""Whole turns on each API. `tests/providers` has the details of what goes over the wire."""

import json

import pytest

from holodeck import Runtime
from holodeck.backends import BackendSessionError
from tests.providers.frames import call
from tests.support.model import Call, Finish, Refuse, Think

ADD = "def add(a: int = 0, b: int = 0):\n    return a + b"


async def ask(path, message="Hello"):
    async with Runtime(path) as runtime:
        return await runtime.session().send(message)


@pytest.mark.parametrize(
    ("provider", "block", "returned"),
    [
        ("openai", {"name": "gpt-6.1-terra", "api": "responses", "temperature": 0}, "signed"),
        ("azure_openai", {"name": "mine", "api": "responses"}, "signed"),
        ("openai", {"name": "gemini-3.8-flash"}, "signed"),
        ("openai", {"name": "deepseek-v4"}, "Sums."),
        ("ollama", {}, "Sums."),
    ],
)
async def test_reasoning_goes_back_after_an_approval_and_a_restart(
    write_agent, model, tmp_path, provider, block, returned
):
    path = write_agent(provider, model=block, functions=ADD, gated=["add"])
    model.reply(Think("Sums.", "signed"), made := Call("add", {"a": 1, "b": 2}))
    async with Runtime(path, store=tmp_path / "store.db") as runtime:
        assert (await runtime.session("s").send("Add")).reasoning == "Sums."
    async with Runtime(path, store=tmp_path / "store.db") as runtime:
        reply = await (await runtime.session("s").approve(made.id)).result()

    assert (reply.content, model.objections) == ("The tool said: 3", [])
    assert returned in json.dumps(model.requests[1].body)


async def test_a_cut_reply_is_marked(write_agent, model):
    model.reply("So", Finish("length"))
    reply = await ask(write_agent())
    assert (reply.content, reply.finish_reason) == ("So", "length")


async def test_a_rate_limit_on_tokens_costs_no_history(write_agent, model):
    async with Runtime(write_agent()) as runtime:
        session = runtime.session()
        await session.send("m0")
        model.reply(Refuse(429, "Too many tokens, please wait"))
        with pytest.raises(BackendSessionError, match="429"):
            await session.send("m1")
        await session.send("m2")

    assert model.requests[-1].texts("user")[0] == "m0"


async def test_calls_that_share_an_id_both_run(write_agent, model):
    model.reply(*(call({"a": a}, "add", index=0, id="x") for a in (1, 2)))
    reply = await ask(write_agent(functions=ADD))
    assert len({made.id for made in reply.tool_calls}) == 2
    assert model.requests[1].texts("tool") == ["1", "2"]


async def test_arguments_that_are_not_json_are_an_error_result(write_agent, model):
    model.reply(call('{"a": ', "add", index=0, id="x"))
    (made,) = (await ask(write_agent(functions=ADD))).tool_calls
    assert (made.status, "not a JSON object" in made.result) == ("error", True)


async def test_a_disallowed_tool_is_neither_offered_nor_run(write_agent, model):
    model.reply(Call("add"))
    reply = await ask(write_agent(functions=ADD, openai={"disallowed_tools": ["add"]}))
    assert model.requests[0].tools == []
    assert "disallowed_tools" in reply.content


async def test_an_outgrown_context_is_summarised_and_a_huge_message_left_out(write_agent, model):
    def small_model(request):
        if len(request.messages) > 10 or "huge" in request.texts("user"):
            return [Refuse(400, "Too long", code="context_length_exceeded")]
        return ["Done"] if request.messages[-1]["role"] == "tool" else [Call("add")]

    model.otherwise = small_model
    async with Runtime(write_agent(functions=ADD)) as runtime:
        session = runtime.session()
        for number in range(4):
            await session.send(f"m{number}")
        with pytest.raises(BackendSessionError, match="Too long"):
            await session.send("huge")
        await session.send("m4")
        assert len(await session.history()) == 11

    assert model.requests[-1].texts("user")[1:] == ["m4"]
    assert "<summary>" in model.requests[-1].texts("user")[0]
    assert all(request.messages[0]["role"] == "user" for request in model.requests)
