"""What goes over the wire, held against the protocol's own definitions."""

import json

import pytest
from a2a import types
from a2a.utils.errors import A2A_ERROR_REASONS, JSON_RPC_ERROR_CODE_MAP
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette
from starlette.routing import Mount

from holodeck import load_agent
from holodeck.store import Batch, Key
from holodeck.store.location import open_store
from tests.a2a.peer import message
from tests.http.client import TOOLS, frames, problem, refunds
from tests.support.model import Call
from transports.http import create_app

CARD = "/.well-known/agent-card.json"
CODES = {A2A_ERROR_REASONS.get(kind): code for kind, code in JSON_RPC_ERROR_CODE_MAP.items()}


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


def strictly(body, kind):
    """The clients skip a field that they do not know, and this refuses it."""
    validate_proto_required_fields(parsed := ParseDict(body, kind()))
    return parsed


def test_every_object_is_one_of_the_protocols(serve, write_agent, model):
    api = serve(write_agent(functions=TOOLS, gated=["refund"]))
    model.reply("Adding. ", Call("add", {"a": 1, "b": 2}))
    model.reply(Call("refund", {"order": 2**60 + 1}))
    body = rpc("SendStreamingMessage", message=message("Go"))
    with api.stream("POST", "/a2a", json=body) as response:
        received = [frame.data for frame in frames(response)]
    assert {(each["jsonrpc"], each["id"]) for each in received} == {("2.0", 7)}
    *_, last = (strictly(each["result"], types.StreamResponse) for each in received)
    assert str(2**60 + 1) in last.status_update.status.message.parts[0].text
    listed = api.post("/a2a", json=rpc("ListTasks", includeArtifacts=True)).json()["result"]
    assert listed["nextPageToken"] == ""
    strictly(listed["tasks"][0], types.Task)


def test_the_card_is_public_and_has_the_address_that_its_reader_used(
    serve, write_agent, monkeypatch
):
    monkeypatch.setenv("HOLODECK_API_KEYS", "ann:ann-key")
    agent = write_agent(functions=TOOLS, description="Helps.")
    api = serve(agent, app=lambda runtime: Starlette(routes=[Mount("/in", create_app(runtime))]))
    card = strictly(api.get(f"/in{CARD}").json(), types.AgentCard)
    assert (card.name, card.description) == ("demo", "Helps.")
    assert card.supported_interfaces[0].url == f"{api.url}/in/a2a"
    assert card.security_schemes["bearer"].http_auth_security_scheme.scheme == "Bearer"
    assert "refund" not in str(card)
    proxy = {"X-Forwarded-Proto": "https", "Host": "a.example", "X-Forwarded-Prefix": "/out/"}
    [interface] = api.get(f"/in{CARD}", headers=proxy).json()["supportedInterfaces"]
    assert interface["url"] == "https://a.example/out/in/a2a"


@pytest.fixture
def api(serve, write_agent):
    return serve(write_agent())


def test_a_bad_request_gets_the_protocols_error_and_starts_nothing(api, model):
    def send(*parts, configuration=None, **fields):
        return rpc("SendMessage", message=message(*parts, **fields), configuration=configuration)

    push = {"taskPushNotificationConfig": {"url": "https://a.example"}}
    pictures = {"acceptedOutputModes": ["image/png"]}
    for body, reason in [
        ([rpc("ListTasks")], "INVALID_REQUEST"),
        ({"id": 1, "method": "ListTasks"}, "INVALID_REQUEST"),
        (rpc("Sing"), "METHOD_NOT_FOUND"),
        (rpc("message/send"), "VERSION_NOT_SUPPORTED"),
        (rpc("GetExtendedAgentCard"), "UNSUPPORTED_OPERATION"),
        (rpc("ListTaskPushNotificationConfigs"), "PUSH_NOTIFICATION_NOT_SUPPORTED"),
        (send("Hi", configuration=push), "PUSH_NOTIFICATION_NOT_SUPPORTED"),
        (rpc("GetTask"), "INVALID_PARAMS"),
        (rpc("GetTask", id="a.b", historyLength=-1), "INVALID_PARAMS"),
        *((rpc("GetTask", id=id), "TASK_NOT_FOUND") for id in ("", "a", "a.b", "a.\0")),
        (rpc("ListTasks", pageSize=101), "INVALID_PARAMS"),
        (rpc("ListTasks", pageToken="é"), "INVALID_PARAMS"),
        *((send(*parts), "INVALID_PARAMS") for parts in ([], [" "], ["Hi", {}], ["x" * 10_001])),
        (rpc("ListTasks") | {"id": "i" * 201}, "INVALID_REQUEST"),
        (send("Hi", configuration=pictures), "CONTENT_TYPE_NOT_SUPPORTED"),
        (send("Hi", messageId="m" * 201), "INVALID_PARAMS"),
        (send("Hi", role="ROLE_AGENT"), "INVALID_PARAMS"),
        (send("Hi", contextId="c" * 201), "INVALID_PARAMS"),
        (send({"raw": "!!", "filename": "a.txt"}), "CONTENT_TYPE_NOT_SUPPORTED"),
        (send({"url": f"{model.url}/a.txt"}), "CONTENT_TYPE_NOT_SUPPORTED"),
    ]:
        error = api.post("/a2a", json=body).json()["error"]
        assert (error["data"][0]["reason"], error["code"]) == (reason, CODES[reason]), body
    assert api.post("/a2a", content="{").json()["error"]["code"] == -32700
    assert (model.requests, api.get("/sessions").json()["sessions"]) == ([], [])


def test_only_json_and_version_1_0_are_served(api):
    def code(headers, query="", body=None):
        body = body or json.dumps(rpc("ListTasks"))
        reply = api.post(f"/a2a{query}", content=body, headers=headers).json()
        return reply.get("error", {}).get("code")

    form = "application/x-www-form-urlencoded"
    for label in ("Application/JSON; charset=utf-8", "application/a2a+json", form):
        assert code({"Content-Type": label}) is None
    assert code({"Content-Type": "text/plain"}) == -32005
    assert code({"Content-Type": form}, body="method=ListTasks") == -32005
    for version, expected in [("1.0", None), ("1.0.1", None), ("1.7", -32009), ("0.3", -32009)]:
        assert code({"A2A-Version": version}) == code({}, f"?A2A-Version={version}") == expected


def test_a_client_may_keep_the_card_until_it_changes(api):
    first = api.get(CARD).headers
    assert first["cache-control"] == "private, max-age=300"
    held = {"If-None-Match": f'"older", W/{first["etag"]}'}
    assert api.get(CARD, headers=held).status_code == 304
    assert api.get(CARD, headers=held | {"X-Forwarded-Proto": "https"}).status_code == 200


def test_a_message_that_is_sent_twice_acts_once(serve, write_agent, model, tmp_path):
    def send(sent):
        return api.post("/a2a", json=rpc("SendMessage", message=sent)).json()["result"]["task"]

    api = serve(write_agent(functions=TOOLS, gated=["refund"]))
    model.reply(Call("refund", {"order": 1}))
    model.reply(Call("refund", {"order": 2}))
    task = send(asked := message("Go"))
    assert send(asked) == send(asked | {"contextId": task["contextId"]}) == task
    assert send(yes := message("yes", taskId=task["id"])) == send(yes)
    assert (refunds(tmp_path), len(model.requests)) == ([1], 2)
    assert send(message("Go"))["contextId"] != task["contextId"]


async def test_a_damaged_conversation_hides_no_others_tasks(serve, write_agent, caplog):
    agent = write_agent()
    store = await open_store(agent.with_name("s.db"), load_agent(agent), None)
    await store.append(Key("demo", "default", "bad"), 0, Batch(b"not a batch", "Bad", 1.0))
    await store.close()
    api = serve(agent, store=agent.with_name("s.db"))
    api.post("/a2a", json=rpc("SendMessage", message=message("Hi", contextId="good")))
    listed = api.post("/a2a", json=rpc("ListTasks")).json()["result"]["tasks"]
    assert [task["contextId"] for task in listed] == ["good"]
    assert "'bad' is damaged" in caplog.text


def test_an_owners_limit_is_a_429_but_holds_up_no_cancel(serve, write_agent, model):
    limits = {"per_owner": {"turns_per_minute": 1}}
    api = serve(write_agent(functions=TOOLS, gated=["refund"], limits=limits))
    model.reply(Call("refund", {"order": 1}))
    task = api.post("/a2a", json=rpc("SendMessage", message=message("Go"))).json()["result"]["task"]
    problem(api.post("/a2a", json=rpc("SendMessage", message=message("Go"))), 429, "rate_limited")
    cancelled = api.post("/a2a", json=rpc("CancelTask", id=task["id"])).json()["result"]
    assert cancelled["status"]["state"] == "TASK_STATE_CANCELED"
