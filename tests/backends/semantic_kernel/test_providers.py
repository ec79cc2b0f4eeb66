"""What goes to an OpenAI-compatible provider, and the loose ways in which such providers answer."""

import json
import socket

import pytest

from holodeck import Runtime, TextChunk
from holodeck.backends import BackendSessionError, BackendTimeoutError
from tests.conftest import KEY
from tests.support.model import Call, Cut, Hold, Refuse

ADD = "def add(a: int = 0, b: int = 0):\n    return a + b"


def frame(delta, finish_reason=None, end="\n\n"):
    chunk = {"choices": [{"delta": delta, "finish_reason": finish_reason}]}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}{end}".encode()


def call(arguments, name=None, **fields):
    return frame({"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]})


async def ask(path, message="Hello"):
    async with Runtime(path) as runtime:
        return await runtime.session().send(message)


async def test_each_provider_gets_its_own_address_and_key(write_agent, model, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", model.url.removeprefix("http://"))
    for provider in ("openai", "azure_openai", "ollama"):
        await ask(write_agent(provider, model={"max_tokens": 9}))
    openai, azure, ollama = model.requests

    assert (openai.path, openai.headers["authorization"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
    )
    assert azure.path == "/openai/deployments/llama-3.3-70b/chat/completions?api-version=2024-10-21"
    assert azure.headers["api-key"] == KEY
    assert ollama.path == "/v1/chat/completions"
    assert KEY not in json.dumps(ollama.headers)
    assert (openai.body["max_completion_tokens"], ollama.body["max_tokens"]) == (9, 9)


@pytest.mark.parametrize(
    ("block", "sent"),
    [
        ({}, set()),
        ({"temperature": 0, "top_p": 0.5}, {"temperature", "top_p"}),
        ({"name": "o3-mini", "temperature": 0, "top_p": 0.5}, set()),
        ({"name": "gpt-5.1", "temperature": 0}, set()),
    ],
)
async def test_only_settings_that_were_given_and_apply_are_sent(write_agent, model, block, sent):
    await ask(write_agent(model=block))
    assert set(model.requests[0].body) - {"model", "messages", "stream", "stream_options"} == sent


@pytest.mark.parametrize(("required", "strict"), [(["a", "b"], True), (["a"], False)])
async def test_strict_mode_is_asked_for_only_where_the_schema_allows(
    write_agent, model, required, strict
):
    properties = {"a": {"type": "string"}, "b": {"type": "array", "items": {"type": "number"}}}
    schema = {"type": "object", "properties": properties, "required": required}
    schema["additionalProperties"] = False
    await ask(write_agent(response_format=schema))

    asked = model.requests[0].body["response_format"]["json_schema"]
    assert (asked["schema"], asked["strict"]) == (schema, strict)


async def test_text_is_whole_however_it_is_framed(write_agent, model):
    split = frame({"content": "wörld"})
    inside_a_character = split.index("ö".encode()) + 1
    model.reply(
        b": a comment\r\n\r\n",
        b'data: {"choices": []}\n\ndata: {"id": "no choices"}\n\n',
        frame({"content": ""}),
        frame({"content": None}),
        frame({"content": "Hello "}, end="\r\n\r\n"),
        split[:inside_a_character],
        hold := Hold(),
        split[inside_a_character:],
        frame({"content": "!"}, "stop", end=""),
        Cut(),
    )
    async with Runtime(write_agent()) as runtime:
        chunks = []
        async for event in runtime.session().stream("Hello"):
            hold.release.set()
            chunks += [event.text] if isinstance(event, TextChunk) else []

    assert chunks == ["Hello ", "wörld", "!"]


@pytest.mark.parametrize(
    ("frames", "results"),
    [
        (
            [
                call('{"a": 1,', "add", index=0, id="x"),
                call('{"a": 10,', "add", index=1, id="y"),
                call('"b": 2}', index=0),
                call('"b": 20}', index=1),
            ],
            ["3", "30"],
        ),
        ([call('{"a": 1}', "add"), call('{"a": 2}', "add")], ["1", "2"]),
        (
            [call({"a": 1}, "add", index=0, id="x"), call({"a": 2}, "add", index=0, id="y")],
            ["1", "2"],
        ),
        ([call("", "add", index=0, id="x"), call("null", "add", index=1, id="x")], ["0", "0"]),
    ],
    ids=["interleaved", "whole and without ids", "one index", "empty arguments and one id"],
)
async def test_calls_run_however_they_are_framed(write_agent, model, frames, results):
    model.reply(*frames)
    reply = await ask(write_agent(functions=ADD))

    assert [made.result for made in reply.tool_calls] == results
    assert len({made.id for made in reply.tool_calls}) == 2
    assert model.requests[1].texts("tool") == results


async def test_arguments_that_are_not_json_are_an_error_result(write_agent, model):
    model.reply(call('{"a": ', "add", index=0, id="x"))
    (made,) = (await ask(write_agent(functions=ADD))).tool_calls
    assert (made.status, "not a JSON object" in made.result) == ("error", True)


async def test_a_disallowed_tool_is_neither_offered_nor_run(write_agent, model):
    model.reply(Call("add"))
    reply = await ask(write_agent(functions=ADD, openai={"disallowed_tools": ["add"]}))
    assert model.requests[0].tools == []
    assert "disallowed_tools" in reply.content


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([frame({}, "content_filter"), Cut()], "content filter"),
        ([frame({}, "length"), Cut()], "max_tokens"),
        ([b"<html>Please log in</html>", Cut()], "Please log in"),
        ([b"data: {broken\n\n"], "cannot be read"),
    ],
)
async def test_an_answer_that_is_no_reply_fails_with_its_cause(write_agent, model, steps, cause):
    model.reply(*steps)
    with pytest.raises(BackendSessionError, match=cause):
        await ask(write_agent())


async def test_silence_in_mid_reply_times_out(write_agent, model):
    model.reply("Well, ", Hold())
    with pytest.raises(BackendTimeoutError):
        await ask(write_agent(execution={"llm_timeout": 1}))


async def test_a_passing_fault_is_retried_unseen(write_agent, model):
    model.reply(Refuse(503, "busy", retry=True))
    assert (await ask(write_agent())).content == "You said: Hello"


async def test_a_provider_that_is_down_is_named(write_agent):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        with pytest.raises(BackendSessionError, match=f"ollama cannot be reached at {endpoint}"):
            await ask(write_agent("ollama", model={"endpoint": endpoint}))


async def test_an_outgrown_context_drops_the_oldest_whole_turns(write_agent, model):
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

    assert model.requests[-1].texts("user") == ["m3", "m4"]
    assert all(request.messages[0]["role"] == "user" for request in model.requests)


async def test_max_messages_is_a_window_on_what_stays_stored(write_agent, model):
    async with Runtime(write_agent(), max_messages=2) as runtime:
        session = runtime.session()
        for number in range(4):
            await session.send(f"m{number}")
        assert len(await session.history()) == 8

    assert model.requests[-1].texts("user") == ["m2", "m3"]
