"""What goes over the wire, held against the protocol's own definitions."""

import pytest
from a2a import types
from a2a.utils.errors import A2A_ERROR_REASONS, JSON_RPC_ERROR_CODE_MAP
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.a2a.peer import message
from tests.http.client import TOOLS, frames, problem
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
        (send("Hi", role="ROLE_AGENT"), "INVALID_PARAMS"),
        (send("Hi", contextId="c" * 201), "INVALID_PARAMS"),
        (send({"raw": "!!", "filename": "a.txt"}), "CONTENT_TYPE_NOT_SUPPORTED"),
        (send({"url": f"{model.url}/a.txt"}), "CONTENT_TYPE_NOT_SUPPORTED"),
    ]:
        error = api.post("/a2a", json=body).json()["error"]
        assert (error["data"][0]["reason"], error["code"]) == (reason, CODES[reason]), body
    assert api.post("/a2a", content="{").json()["error"]["code"] == -32700
    old = api.post("/a2a", json=send("Hi"), headers={"A2A-Version": "0.3"})
    assert old.json()["error"]["code"] == CODES["VERSION_NOT_SUPPORTED"]
    assert (model.requests, api.get("/sessions").json()["sessions"]) == ([], [])


def test_an_owners_limit_is_a_429_but_holds_up_no_cancel(serve, write_agent, model):
    limits = {"per_owner": {"turns_per_minute": 1}}
    api = serve(write_agent(functions=TOOLS, gated=["refund"], limits=limits))
    model.reply(Call("refund", {"order": 1}))
    task = api.post("/a2a", json=rpc("SendMessage", message=message("Go"))).json()["result"]["task"]
    problem(api.post("/a2a", json=rpc("SendMessage", message=message("Go"))), 429, "rate_limited")
    cancelled = api.post("/a2a", json=rpc("CancelTask", id=task["id"])).json()["result"]
    assert cancelled["status"]["state"] == "TASK_STATE_CANCELED"
