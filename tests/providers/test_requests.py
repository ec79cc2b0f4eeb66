"""Which settings a model is sent, and what happens to those that it refuses."""

import asyncio

import pytest

from holodeck.backends import BackendSessionError
from holodeck.messages.values import Attachment, Message
from tests.support.model import Call, Refuse

ALWAYS = {"model", "messages", "stream", "stream_options", "tools"}
SAMPLED = {"temperature": 0, "top_p": 0.5}


def closed(required=None, **properties):
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | {"required": required or list(properties)}


@pytest.mark.parametrize(
    ("block", "sent"),
    [
        ({}, set()),
        (SAMPLED | {"max_tokens": 9}, {"temperature", "top_p", "max_completion_tokens"}),
        (SAMPLED | {"name": "o3-mini"}, set()),
        (SAMPLED | {"name": "openai/gpt-6.1-terra"}, set()),
        (SAMPLED | {"name": "anthropic/claude-opus-4.7"}, set()),
        ({"name": "deepseek-v4", "max_tokens": 9}, {"max_tokens"}),
    ],
)
async def test_only_settings_that_were_given_and_apply_are_sent(connect, model, block, sent):
    await connect(**block)()
    assert set(model.requests[0].body) - ALWAYS == sent


async def test_every_api_takes_every_setting_and_an_image(connect, model, api):
    sections = {"response_format": closed(a={"type": "string"}), "openai": {"effort": "low"}}
    image = Attachment("a.png", "image/png", b"png")
    await connect(api, sections, name="qwen3", max_tokens=9, **SAMPLED)(
        Message("user", "Look", (image,))
    )

    (request,) = model.requests
    assert request.messages == [{"role": "user", "text": "Look", "images": ["cG5n"]}]
    assert (request.system[:9], request.tools, model.objections) == ("Be brief.", ["add"], [])
    assert all(word in str(request.body) for word in ("top_p", "'low'", "additionalProperties"))


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (closed(a={"type": "array", "items": {"type": "number"}}), True),
        (closed(a={"enum": ["x", None]}, b={"const": 1}), True),
        (closed(["a"], a={"type": "string"}, b={"type": "string"}), False),
        (closed(a={}), False),
    ],
)
async def test_strict_mode_is_asked_for_only_where_the_schema_allows(
    connect, model, schema, strict
):
    await connect(sections={"response_format": schema}, name="gpt-4.1")()
    assert model.requests[0].body["response_format"]["json_schema"]["strict"] == strict


@pytest.mark.parametrize(
    ("api", "setting", "refusal"),
    [
        ("chat_completions", "temperature", Refuse(400, "Unsupported value.", param="temperature")),
        ("chat_completions", "top_p", Refuse(400, "`top_p` is deprecated for this model.")),
        (
            "chat_completions",
            "stream_options",
            Refuse(
                422,
                "",
                body='{"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"], '
                '"msg": "Extra inputs are not permitted"}]}',
            ),
        ),
        ("responses", "summary", Refuse(400, "You must be verified for reasoning summaries.")),
        ("responses", "summary", Refuse(400, "Unsupported parameter.", param="reasoning.effort")),
        ("responses", "include", Refuse(400, "Encrypted content is not supported.")),
    ],
)
async def test_a_refused_setting_is_left_out_with_one_warning(
    connect, model, caplog, api, setting, refusal
):
    model.otherwise = lambda request: [refusal if setting in str(request.body) else "Fine"]
    ask = connect(api, **SAMPLED)
    await asyncio.gather(ask(), ask())
    before = len(model.requests)

    assert ((await ask()).text, len(model.requests)) == ("Fine", before + 1)
    assert [setting in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "refusal",
    [
        Refuse(400, "Invalid 'temperature': below the minimum.", param="temperature"),
        Refuse(400, "This image format is not supported. Include a png.", param="input"),
    ],
)
async def test_another_complaint_costs_no_setting(connect, model, api, refusal):
    model.reply(refusal)
    with pytest.raises(BackendSessionError, match="answered 400"):
        await connect(api, {"response_format": closed()}, **SAMPLED)()


async def test_a_limit_of_tokens_is_renamed_rather_than_lost(connect, model):
    model.reply(Refuse(400, "Unrecognized request argument supplied: max_completion_tokens"))
    await connect(max_tokens=9)()
    assert model.requests[1].body["max_tokens"] == 9


@pytest.mark.parametrize(
    "said",
    ["This response_format type is unavailable now", "json mode cannot be combined with tools"],
)
async def test_a_refused_schema_moves_into_the_instructions(connect, model, said):
    model.reply(Refuse(400, said))
    await connect(sections={"response_format": closed(total={"type": "number"})}, name="own")()
    assert ['"total"' in request.system for request in model.requests] == [False, True]


async def test_a_model_that_cannot_both_reason_and_call_tools_calls_tools(connect, model, caplog):
    ask = connect(provider="azure_openai", name="gpt-6.1-terra")
    assert [(await ask()).text for _ in range(2)] == ["You said: Hi"] * 2
    assert len(model.objections) == 1
    assert ["model.api" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("api", "name", "asked", "sent", "refusals"),
    [
        ("ollama", "qwen3", "minimal", "low", 0),
        ("ollama", "qwen3", "xhigh", "max", 0),
        ("ollama", "qwen3", "none", False, 0),
        ("responses", "gpt-5", "none", "minimal", 1),
        ("responses", "gpt-5.1", "minimal", "low", 1),
        ("chat_completions", "o3", "max", "high", 1),
        ("chat_completions", "o3", "None", "low", 1),
    ],
)
async def test_an_effort_that_the_model_lacks_becomes_the_nearest(
    connect, model, api, name, asked, sent, refusals
):
    ask = connect(api, {"openai": {"effort": asked}}, name=name)
    await ask()
    await ask()
    for body in (request.body for request in model.requests):
        level = body.get("think", body.get("reasoning_effort"))
        assert body.get("reasoning", {"effort": level})["effort"] == sent
    assert len(model.objections) == refusals


async def test_reasoning_is_not_switched_off_for_want_of_a_level(connect, model):
    model.reply(Refuse(400, "`reasoning_effort` must be one of `none` or `default`"))
    await connect(sections={"openai": {"effort": "high"}})()
    assert [request.body.get("reasoning_effort") for request in model.requests] == ["high", None]


@pytest.mark.parametrize(("name", "is_sent"), [("Qwen/Qwen3.5-27B", False), ("gpt-4.1", True)])
async def test_a_schema_leaves_an_open_model_room_to_call_a_tool(connect, model, name, is_sent):
    model.reply(Call("add", {"a": 1}))
    schema = {"type": "object", "required": ["total"]}
    reply = await connect(sections={"response_format": schema}, name=name)()

    (request,) = model.requests
    assert reply.calls == [("add", {"a": 1})]
    assert ("response_format" in request.body, "total" in request.system) == (is_sent, not is_sent)
