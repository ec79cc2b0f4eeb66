"""Ollama gets a context that fits, and a prompt that does not fit is an error."""

import json

import pytest

from holodeck.messages.errors import ContextOverflowError
from holodeck.messages.values import Attachment, ClientTool, Message
from tests.support.model import Call


def windows(model):
    return [request.body["options"]["num_ctx"] for request in model.requests]


async def test_the_context_grows_to_fit_and_stays(connect, model):
    ask = connect("ollama")
    photo = Message("user", "Look", (Attachment("a.png", "image/png", bytes(2 << 20)),))
    for message in ("Hi", photo, "word " * 12_000, "Hi"):
        await ask(message)
    assert windows(model) == [8192, 8192, 32_768, 32_768]


async def test_text_that_is_denser_than_reckoned_gets_a_second_try(connect, model):
    await connect("ollama")("7" * 9000)
    assert (windows(model), len(model.objections)) == ([16_384], 1)


@pytest.mark.parametrize(("text", "refused"), [("word " * 3000, 0), ("7" * 3000, 1)])
async def test_a_prompt_past_the_context_window_is_an_overflow(connect, model, text, refused):
    ask = connect("ollama", context_window=2048)
    with pytest.raises(ContextOverflowError):
        await ask(text)
    await ask()
    assert (windows(model), len(model.objections)) == ([2048], refused)


async def test_a_prompt_that_an_old_server_cut_is_an_overflow(connect, model):
    model.reply("So", json.dumps({"done": True, "prompt_eval_count": 2048}).encode() + b"\n")
    with pytest.raises(ContextOverflowError, match=r"was cut.*model\.context_window"):
        await connect("ollama", context_window=2048)()


async def test_a_model_that_cannot_think_is_not_asked_to(connect, model):
    await connect("ollama", {"openai": {"effort": "low"}}, name="llama3.2")()
    assert ("think" in model.requests[0].body, len(model.objections)) == (False, 1)


async def test_an_endpoint_in_v1_is_native_only_if_the_server_is_ollama(connect, model):
    await connect("ollama", endpoint=f"{model.url}/v1")()
    del model.wires["/api/chat"]
    await connect("ollama", endpoint=f"{model.url}/v1")()
    assert [request.path for request in model.requests] == ["/api/chat", "/v1/chat/completions"]


async def test_beside_tools_a_schema_goes_in_the_instructions(connect, model):
    ask = connect("ollama", {"response_format": {"type": "object", "required": ["total"]}})
    model.reply(Call("add", {"a": 1}))
    assert (await ask()).calls == [("add", {"a": 1})]
    async for _ in ask.client.stream("Be brief.", ask.client.encode(Message("user", "Hi"))):
        pass
    told = [("total" in request.system, "format" in request.body) for request in model.requests]
    assert told == [(True, False), (False, True)]


async def test_a_tools_schema_is_written_in_the_keywords_that_ollama_reads(connect, model):
    size, reference = {"type": "string", "enum": ["S", "L"]}, {"$ref": "#/$defs/Size"}
    named = {"type": "object", "properties": {"name": True}, "required": ["name"]}
    parameters = {
        "type": "object",
        "$defs": {"Size": size | {"title": "Size"}},
        "properties": {
            "size": reference,
            "sizes": {"type": "array", "items": reference},
            "either": {"oneOf": [reference, {"const": 0}]},
            "both": {"allOf": [named, {"properties": {"size": reference}, "required": ["size"]}]},
            "day": {"type": "string", "description": "When.", "format": "date"},
        },
    }
    client = connect("ollama").client
    tools = [ClientTool("order", "Orders.", parameters)]
    async for _ in client.stream("", client.encode(Message("user", "Hi")), tools):
        pass

    assert model.requests[0].body["tools"][0]["function"]["parameters"]["properties"] == {
        "size": size,
        "sizes": {"type": "array", "items": size | {"title": "Size"}},
        "either": {"anyOf": [size, {"enum": [0]}]},
        "both": named | {"properties": {"name": {}, "size": size}, "required": ["name", "size"]},
        "day": {"type": "string", "description": 'When. {"format": "date"}'},
    }
