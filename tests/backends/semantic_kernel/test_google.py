"""`provider: google`, against a scripted Gemini that refuses what the real one does."""

import socket
import sys

import pytest

from holodeck import ClientTool, File, Message, Runtime
from holodeck.backends import (
    BackendInitError,
    BackendTimeoutError,
    ModelReply,
    Reasoning,
    SessionState,
    TokenUsage,
    ToolCall,
    TurnContext,
)
from holodeck.backends.protocols import PastTurn
from holodeck.messages.errors import (
    BrokenReplyError,
    ContextOverflowError,
    ProviderSetupError,
    ProviderUnavailableError,
)
from holodeck.messages.values import Signature
from tests.backends.semantic_kernel.pictures import PIXEL, PIXEL_BASE64
from tests.conftest import KEY
from tests.support.gemini_wire import STAND_IN, signatures_in
from tests.support.model import Call, Cut, Finish, Hold, Refuse, StreamError, Think

pytestmark = pytest.mark.slow

ADD = "def add(a: int = 0, b: int = 0):\n    return a + b"
OVERFLOW = "The input token count (9) exceeds the maximum number of tokens allowed (8)."


async def events_of(session, message="Hello", turn=None):
    return [event async for event in session.send_streaming(message, turn)]


async def test_thoughts_stay_apart_and_their_signatures_go_back(open_session, write_google, model):
    model.reply(Think("Two sums.", "first"), "Adding.", Call("add", {"a": 1}), Call("add"))
    model.reply(Think("Done.", "second"), "One and none.")
    session = await open_session(write_google(functions=ADD))
    events = await events_of(session)
    await session.send("Thanks")

    assert events[:3] == [Reasoning("Two sums."), "Adding.", TokenUsage(11, 7, 18, 4, 2)]
    assert [event for event in events if isinstance(event, str)] == ["Adding.", "One and none."]
    assert model.requests[2].texts("tool") == ["1", "0"]
    assert signatures_in(model.requests[2].body) == ["first", "second"]


async def test_a_signature_outlives_an_approval_and_a_restart(write_google, model):
    model.reply(Think("Hm.", "kept"), call := Call("add", {"a": 1}))
    path = write_google(functions=ADD, gated=["add"])
    async with Runtime(path) as runtime:
        await runtime.session("s").send("Add", files=[File("dot.png", PIXEL)])
    async with Runtime(path) as runtime:
        reply = await (await runtime.session("s").approve(call.id)).result()

    assert reply.content == "The tool said: 1"
    assert model.requests[1].messages[0]["images"] == [PIXEL_BASE64]
    assert signatures_in(model.requests[1].body) == ["kept"]


async def test_another_providers_call_gets_the_stand_in(open_session, write_google, model):
    call = ToolCall("c", "add", {}, "success", "0")
    reply = Message("assistant", tool_calls=(call,), signature=Signature("elsewhere", "{}"))
    state = SessionState([PastTurn([Message("user", "Add"), reply])])
    await (await open_session(write_google(functions=ADD), state)).send("")
    assert signatures_in(model.requests[0].body) == [STAND_IN]


async def test_a_refused_signature_gives_way_to_the_stand_in(open_session, write_google, model):
    model.reply(Think("Hm.", "stale"), Call("add"))
    model.reply(Refuse(400, "Corrupted thought signature."))
    await (await open_session(write_google(functions=ADD))).send("Add")
    assert [signatures_in(each.body) for each in model.requests] == [[], ["stale"], [STAND_IN]]


async def test_the_address_key_and_settings_are_the_files_alone(
    open_session, write_google, model, monkeypatch
):
    monkeypatch.setenv("GOOGLE_API_KEY", "another")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    block = {"endpoint": f"{model.url}/v1beta/", "temperature": 0, "max_tokens": 9}
    model.reply("[]")
    path = write_google(model=block, response_format={"type": "array"}, openai={"effort": "low"})
    await (await open_session(path)).send("Hello")

    (request,) = model.requests
    assert request.path == "/v1beta/models/gemini-test:streamGenerateContent?alt=sse"
    assert (request.headers["x-goog-api-key"], request.system) == (KEY, "Be brief.")
    config = request.body["generationConfig"]
    assert set(config.pop("thinkingConfig").values()) == {True, "LOW"}
    assert config == {
        "temperature": 0,
        "maxOutputTokens": 9,
        "responseMimeType": "application/json",
        "responseJsonSchema": {"type": "array"},
    }


@pytest.mark.parametrize(("asked", "sent", "refusals"), [("none", "LOW", 1), ("max", "HIGH", 0)])
async def test_an_effort_that_the_model_lacks_becomes_the_nearest(
    open_session, write_google, model, asked, sent, refusals
):
    session = await open_session(write_google(openai={"effort": asked}))
    await session.send("One")
    await session.send("Two")
    for request in model.requests:
        assert sent in request.body["generationConfig"]["thinkingConfig"].values()
    assert len(model.objections) == refusals


async def test_a_setting_that_the_model_refuses_is_left_out(open_session, write_google, model):
    refusal = "Function calling with a response mime type: 'application/json' is unsupported"
    model.reply(Refuse(400, refusal))
    model.reply(Refuse(400, "Thinking is not supported by this model."))
    model.otherwise = lambda request: ["[]"]
    session = await open_session(write_google(functions=ADD, response_format={"type": "array"}))
    assert [(await session.send(message)).response for message in "ab"] == ["[]", "[]"]

    assert len(model.requests) == 4
    assert not model.requests[-1].body.get("generationConfig")
    assert model.requests[-1].system.endswith('{"type":"array"}')


@pytest.mark.parametrize("name", ["2fa", "a__b", "a-b"])
async def test_any_tools_name_and_schema_get_through(open_session, write_google, model, name):
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    union = {"anyOf": [{"type": "string"}, {"type": "integer"}]}
    schema = {"$defs": {"Node": node}, "properties": {"$id": union, "n": {"$ref": "#/$defs/Node"}}}
    model.otherwise = lambda r: ["Done"] if r.texts("tool") else [Call(r.tools[0], {"$id": 1})]
    session = await open_session(write_google())
    result = await session.send("Go", TurnContext(client_tools=[ClientTool(name, "", schema)]))

    assert (result.response, result.tool_calls[0].name) == ("Done", name)
    (declared,) = model.requests[0].body["tools"][0]["functionDeclarations"]
    written_out = {"type": "object", "properties": {"next": {"type": "object"}}}
    assert declared["parameters_json_schema"] == {
        "type": "object",
        "properties": {"$id": union, "n": written_out},
    }


async def test_a_reply_says_why_it_ended(open_session, write_google, model):
    blocked = b'data: {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}\n\n'
    session = await open_session(write_google())
    for steps, reason in [
        (["Well", Finish("length")], "length"),
        ([Finish("refusal")], "refusal"),
        (["Once upon", Finish("RECITATION")], "refusal"),
        ([blocked, Cut()], "refusal"),
    ]:
        model.reply(*steps)
        last = (await events_of(session))[-1]
        assert (type(last), last.finish_reason) == (ModelReply, reason)


@pytest.mark.parametrize(
    ("steps", "kind", "said"),
    [
        ([Refuse(400, f"API key not valid: {KEY}")], ProviderSetupError, "google answered 400"),
        ([Refuse(429, "Too many tokens")], ProviderUnavailableError, "answered 429"),
        ([Refuse(400, OVERFLOW)], ContextOverflowError, "input token count"),
        (["Well", StreamError("Oops")], BrokenReplyError, "Oops"),
        (["Well", Cut()], BrokenReplyError, "stopped before the reply was complete"),
        ([Finish("MALFORMED_FUNCTION_CALL")], BrokenReplyError, "MALFORMED_FUNCTION_CALL"),
        ([b"<html>Log in</html>\n", Cut()], ProviderSetupError, "google failed"),
        (["Well", Hold()], BackendTimeoutError, "llm_timeout"),
    ],
)
async def test_failures_are_sorted(open_session, write_google, model, steps, kind, said):
    model.reply(*steps)
    path = write_google(execution={"llm_timeout": 1 if kind is BackendTimeoutError else 60})
    with pytest.raises(kind, match=said) as raised:
        await (await open_session(path)).send("Hello")
    assert (type(raised.value), KEY in str(raised.value)) == (kind, False)


async def test_a_passing_fault_is_retried_and_a_lasting_one_named(
    open_session, write_google, model
):
    model.reply(Refuse(503, "Busy", retry=True))
    assert (await (await open_session(write_google())).send("Hi")).response == "You said: Hi"
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        path = write_google(model={"endpoint": f"http://127.0.0.1:{unlistening.getsockname()[1]}"})
        with pytest.raises(ProviderUnavailableError, match="google cannot be reached"):
            await (await open_session(path)).send("Hi")


async def test_a_cancel_hangs_up(write_google, model):
    model.reply("Well", hold := Hold())
    async with Runtime(write_google()) as runtime:
        turn = await runtime.session().submit("Hello")
        await hold.reached
        await turn.cancel()
        await hold.dropped


async def test_a_missing_extra_is_named(open_session, write_google, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.genai", None)
    with pytest.raises(BackendInitError, match=r"holodeck-runtime\[google\]"):
        await open_session(write_google())
