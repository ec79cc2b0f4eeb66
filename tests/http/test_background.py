"""`Prefer: respond-async`, and the address at which a turn is then found."""

import pytest
from fastapi import FastAPI

from tests.http.client import CHAT, RESUME, TOOLS, Client, problem, refunds
from tests.support.model import Call, Hold, Refuse
from tests.support.server import ServeProcess
from tests.support.waiting import block_until
from transports.http import create_app

pytestmark = pytest.mark.slow

ASYNC = {"Prefer": "respond-async"}


def address(response):
    assert (response.status_code, response.headers["preference-applied"]) == (202, "respond-async")
    return response.headers["location"]


def state(api, location):
    return api.get(location).raise_for_status().json()


def ending(api, location):
    block_until(lambda: state(api, location)["status"] not in ("queued", "running"))
    return state(api, location)


def test_the_address_gives_the_state_and_then_the_reply_or_the_failure(serve, write_agent, model):
    api, once = serve(write_agent()), {"Idempotency-Key": "order 7"}
    model.reply(hold := Hold(), "Done.")
    model.reply(Refuse(401, "That key is revoked."))
    accepted = api.chat("First", "a/ü ?", headers=ASYNC | once)
    first, second = address(accepted), address(api.chat("Second", "a/ü ?", headers=ASYNC))
    assert state(api, first) == accepted.json() | {"status": "running", "waiting_for": []}
    assert state(api, second)["status"] == "queued"
    assert api.get(first).headers["retry-after"] == "1"
    hold.release.set()

    failed = ending(api, second)
    assert (failed["status"], failed["error"]["error"]) == ("failed", "backend_error")
    assert "That key is revoked." in failed["error"]["message"]
    assert state(api, first) == api.say("First", "a/ü ?", headers=once)
    assert state(api, first)["content"] == "Done."
    assert address(api.chat("First", "a/ü ?", headers=ASYNC | once)) == first
    assert len(model.requests) == 2
    problem(api.get(f"{first}0"), 404, "not_found")


def test_the_header_is_read_as_rfc_7240_says(serve, write_agent, model):
    api = serve(write_agent())
    for values, status in [
        (["RESPOND-ASYNC"], 202),
        (["return=minimal , respond-async; a=b"], 202),
        (["handling=lenient", "respond-async"], 202),
        (["respond-async, wait=soon"], 202),
        (["respond-async, wait=0, wait=100"], 202),
        (['respond-async, wait = "100"'], 200),
        (["respond-async, wait=" + "9" * 400], 200),
        (['note="a, respond-async, b"'], 200),
        (["return=minimal; respond-async"], 200),
        (["respond-asynchronously"], 200),
        (['"'], 200),
    ]:
        response = api.chat("Hi", None, headers=[("Prefer", value) for value in values])
        assert response.status_code == status, values
        assert ("preference-applied" in response.headers) == (status == 202)
    model.otherwise = lambda _: [Hold()]
    location = address(api.chat("Hi", headers={"Prefer": "respond-async, wait=1"}))
    assert state(api, location)["status"] == "running"
    problem(api.chat(" ", headers=ASYNC), 422, "invalid_request")


def test_forms_and_approvals_lead_to_their_owners_address_under_a_prefix(
    serve, write_agent, model, monkeypatch, tmp_path
):
    def mounted(runtime):
        outer = FastAPI()
        outer.mount("/help desk", create_app(runtime, private=True))
        return outer

    monkeypatch.setenv("HOLODECK_API_KEYS", "web:the-web-key,ops:the-ops-key")
    api = serve(write_agent(functions=TOOLS, gated=["refund"]), app=mounted)
    api.headers["Authorization"] = "Bearer the-web-key"
    model.reply(call := Call("refund", {"order": 7}))
    form = {"message": (None, "Refund"), "session_id": (None, "s")}
    location = address(api.post(f"/help desk{CHAT}/multipart", files=form, headers=ASYNC))
    assert ending(api, location)["pending_approvals"][0]["tool_call_id"] == call.id
    path = f"/help desk/sessions/s/approvals/{call.id}"
    location = address(api.post(path, json={"approve": True}, headers=ASYNC))
    assert ending(api, location)["content"] == "The tool said: refunded 7"
    assert refunds(tmp_path) == [7]
    problem(api.get(location, headers={"Authorization": "Bearer the-ops-key"}), 404, "not_found")


@pytest.mark.parametrize(
    ("mount", "prefix", "root"),
    [
        ("", "/help desk/", "/help%20desk"),
        ("", "//a%20b, /inner", "/a%20b"),
        ("", "/", ""),
        ("/bot", "/b", "/b/bot"),
        ("/bot", "/bot", "/bot"),
    ],
)
def test_every_address_has_a_proxys_prefix_once(serve, write_agent, mount, prefix, root):
    def mounted(runtime):
        outer = FastAPI(openapi_url=None)
        outer.mount(mount, create_app(runtime, private=True))
        return outer

    api = serve(write_agent(), app=mounted)
    api.headers["X-Forwarded-Prefix"] = prefix
    accepted = api.post(mount + CHAT, json={"message": "Hi", "session_id": "s"}, headers=ASYNC)
    assert address(accepted) == f"{root}/sessions/s/runs/{accepted.json()['run_id']}"
    assert state(api, f"{mount}/agents")["agents"][0]["path"] == f"{root}/agent/demo"
    assert state(api, f"{mount}/openapi.json")["servers"] == [{"url": root or "/"}]
    card = state(api, f"{mount}/.well-known/agent-card.json")
    assert card["supportedInterfaces"][0]["url"] == f"{api.url}{root}/a2a"


def test_accepted_turns_finish_unasked_after_kill_9_and_any_process_tells_of_them(
    serve, write_agent, model
):
    model.reply("Lost", hold := Hold())
    agent = write_agent(execution=RESUME)
    with ServeProcess(agent) as server, Client(server.url) as api:
        locations = [address(api.chat(text, headers=ASYNC)) for text in ("One", "Two")]
        hold.reached.wait()
        other = serve(agent, recover=False)
        assert [state(other, each)["status"] for each in locations] == ["running", "queued"]
        server.kill()
        assert [state(other, each)["status"] for each in locations] == ["running", "queued"]
        assert len(model.requests) == 1
        server.start()
        for reader in (other, api):
            replies = [ending(reader, each)["content"] for each in locations]
            assert replies == ["You said: One", "You said: Two"]
