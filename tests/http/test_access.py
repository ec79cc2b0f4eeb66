"""Keys and their owners, origins, and the guard of a keyless server."""

from functools import partial

import pytest

from holodeck import ConfigError, Runtime
from tests.http.client import TOOLS, Client, bearer, frames, problem, refunds, run_input, user
from tests.support.model import Call, Hold
from tests.support.server import ServeProcess
from transports.http import create_app

pytestmark = pytest.mark.slow

LISTED = "http://localhost:3000"


@pytest.fixture
def keys(monkeypatch):
    monkeypatch.setenv("HOLODECK_API_KEYS", "ann:ann-old, ann:ann-new,bob:bob:key,")


def test_with_keys_only_health_and_docs_stay_open(keys, serve, write_agent):
    api = serve(write_agent())
    left_open = set()
    for path, methods in api.get("/openapi.json").json()["paths"].items():
        for method in methods:
            for headers in ({}, bearer("ann"), bearer("ann:ann-old"), {"Authorization": "ann-old"}):
                response = api.request(method, path, headers=headers)
                if response.status_code != 401:
                    left_open.add(path)
                else:
                    assert response.headers["www-authenticate"] == "Bearer"
    about = {"/health", "/health/agent", "/ready", "/.well-known/agent-card.json"}
    assert left_open == {*about, "/visitors"}
    assert api.get("/docs").status_code == 200
    assert api.get("/tools", headers=bearer("bob:key") | {"Host": "agent.test"}).status_code == 200


def test_to_another_owner_a_session_file_or_key_does_not_exist(
    keys, serve, write_agent, provider, model, tmp_path
):
    ann = serve(write_agent(provider, functions=TOOLS, gated=["refund"]))
    ann.headers.update(bearer("ann-old"))
    upload = ann.post("/files", files={"file": ("plan.txt", b"Ann's plan")}).json()
    once = {"Idempotency-Key": "1"}
    ann.say("Ann's secret", None, headers=once)
    model.reply(call := Call("refund", {"order": 1}))
    ann.say("Ann's refund", "waiting")
    model.reply(hold := Hold(), "Ann's answer")
    with ann.streaming("Ann's question") as stream, Client(ann.url) as bob:
        bob.headers.update(bearer("bob:key"))
        hold.reached.wait()
        assert bob.get("/sessions").json()["sessions"] == []
        problem(bob.get("/sessions/s"), 404, "not_found")
        resume = {"Last-Event-ID": next(stream).id}
        problem(bob.get("/sessions/s/stream", headers=resume), 404, "not_found")
        approval = bob.post(f"/sessions/waiting/approvals/{call.id}", json={"approve": True})
        problem(approval, 404, "not_found")
        problem(bob.chat("Read it", files=[upload]), 400, "invalid_file")
        assert bob.post("/sessions/s/cancel").status_code == 204
        assert bob.delete("/sessions/s").status_code == 204
        assert bob.say("Mine", None, headers=once)["content"] == "You said: Mine"
        assert bob.say("Hello", on_busy="interrupt")["new_session"]
        list(frames(bob.post("/awp", json=run_input(user("1", "Hi"), thread="waiting"))))
        assert not any("Ann" in str(request.messages) for request in model.requests[-3:])
        hold.release.set()
        assert list(stream)[-1].data["status"] == "completed"
    ann.headers.update(bearer("ann-new"))
    assert ann.said() == ["Ann's question", "Ann's answer"]
    assert "Ann's plan" in ann.say("Read it", files=[upload])["content"]
    assert refunds(tmp_path) == []


@pytest.mark.parametrize(
    "listed", ["hunter2", ":hunter2", "a:hunter2 b:x", "a:hunter2,b:hunter2", ","]
)
def test_a_mistyped_list_of_keys_stops_the_server_without_showing_them(
    write_agent, monkeypatch, listed
):
    monkeypatch.setenv("HOLODECK_API_KEYS", listed)
    with pytest.raises(ConfigError, match="HOLODECK_API_KEYS") as caught:
        create_app(Runtime(write_agent()))
    assert "hunter2" not in str(caught.value)


def test_without_keys_no_foreign_page_can_drive_the_agent(serve, write_agent, model):
    api = serve(write_agent(), app=partial(create_app, cors_origins=[f"{LISTED}/"], private=True))
    for headers in [
        {"Host": "rebound.test"},
        {"Host": "localhost.rebound.test:80", "Origin": "http://localhost.rebound.test:80"},
        {"Origin": "https://other.test"},
        {"Origin": "http://localhost:3001"},
        {"Origin": "null"},
    ]:
        problem(response := api.chat("Hi", headers=headers), 403, "forbidden")
        assert "access-control-allow-origin" not in response.headers
    assert model.requests == []
    for headers in [{"Origin": api.url}, {"Host": "localhost:1"}, {"Host": "[::1]:1"}]:
        assert api.get("/tools", headers=headers).status_code == 200


def test_no_auth_allows_any_host_but_still_no_foreign_origin(serve, write_agent):
    api = serve(write_agent(), app=partial(create_app, no_auth=True))
    assert api.get("/tools", headers={"Host": "agent.test"}).status_code == 200
    problem(api.get("/tools", headers={"Origin": "https://other.test"}), 403, "forbidden")


def test_a_listed_origin_may_send_a_key_and_read_streams_and_errors(keys, serve, write_agent):
    api = serve(write_agent(), app=partial(create_app, cors_origins=[LISTED]))
    asking = {"Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = "authorization"
    problem(
        api.options("/awp", headers=asking | {"Origin": "https://other.test"}), 403, "forbidden"
    )
    api.headers["Origin"] = LISTED
    preflight = api.options("/awp", headers=asking)
    assert preflight.headers["access-control-allow-headers"] == "authorization"
    run = api.post("/awp", json=run_input(user("1", "Hi")), headers=bearer("ann-new"))
    responses = [preflight, run, api.post("/awp")]
    assert [response.status_code for response in responses] == [204, 200, 401]
    assert {response.headers["access-control-allow-origin"] for response in responses} == {LISTED}


def test_an_origin_with_a_wildcard_inside_is_an_error(write_agent):
    with pytest.raises(ConfigError, match="would match no page"):
        create_app(Runtime(write_agent()), private=True, cors_origins=["*", "https://*.a.test"])


def test_an_app_with_no_way_to_sign_in_must_be_asked_for(write_agent, monkeypatch):
    with pytest.raises(ConfigError, match=r"authenticate.*API_KEYS.*JWT_ISSUER.*private.*no_auth"):
        create_app(Runtime(write_agent()))
    for way in ({"authenticate": lambda _: None}, {"private": True}, {"no_auth": True}):
        assert callable(create_app(Runtime(write_agent()), **way))
    monkeypatch.setenv("HOLODECK_API_KEYS", "ann:key")
    assert callable(create_app(Runtime(write_agent())))


def test_serve_lists_no_origin_unless_it_is_told_to(write_agent):
    with ServeProcess(write_agent()) as server, Client(server.url) as api:
        refused = api.chat("Hi", headers={"Origin": LISTED})
        assert "--cors-origins" in problem(refused, 403, "forbidden")
