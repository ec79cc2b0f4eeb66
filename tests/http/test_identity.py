"""Who a request is from, by `authenticate` or an API key, and what the tools learn of it."""

from functools import partial

import pytest

from holodeck import Caller, ConfigError, Runtime
from tests.http.client import CHAT, WHOAMI, bearer, frames, problem, run_input, user
from tests.support.model import Call
from transports.http import create_app

pytestmark = pytest.mark.slow

ANN = Caller("ann", ["gold"], {"tenant": "north"})


def by_cookie(scope):
    return ANN if (b"cookie", b"user=ann") in scope["headers"] else None


async def by_cookie_later(scope):
    return by_cookie(scope)


@pytest.mark.parametrize("authenticate", [by_cookie, by_cookie_later, lambda s: by_cookie_later(s)])
def test_every_protocol_brings_the_caller_to_the_tools(serve, write_agent, model, authenticate):
    api = serve(write_agent(functions=WHOAMI), app=partial(create_app, authenticate=authenticate))
    problem(api.chat("Who?"), 401, "unauthorized")
    api.headers.update({"Cookie": "user=ann", "Host": "shop.test"})
    for path, body in [
        (CHAT, {"json": {"message": "Who?"}}),
        (f"{CHAT}/stream/multipart", {"files": {"message": (None, "Who?")}}),
        ("/awp", {"json": run_input(user("1", "Who?"))}),
        ("/v1/chat/completions", {"json": {"messages": [{"role": "user", "content": "Who?"}]}}),
    ]:
        model.reply(Call("whoami"))
        assert "ann ['gold'] north" in api.post(path, **body).text, path


def test_a_faulty_authenticate_lets_nobody_in(serve, write_agent, caplog):
    faults = [True, False, "ann", {"owner": "ann"}, Caller(""), Caller(None), Caller("a", "admin")]
    faults += [Caller("a", [1]), Caller("a", claims=[]), Caller("a", token=b"x")]
    left = [*faults]
    api = serve(write_agent(), app=partial(create_app, authenticate=lambda _: left.pop()))
    for _ in range(len(faults) + 1):  # The last one raises.
        problem(api.get("/usage"), 500, "internal_error")
    assert "must return a Caller or None, not bool" in caplog.text
    assert "roles must be a list" in caplog.text


def test_a_foreign_page_cannot_use_a_login_cookie(serve, write_agent):
    api = serve(write_agent(), app=partial(create_app, authenticate=by_cookie))
    api.headers.update({"Cookie": "user=ann", "Origin": "https://shop.test"})
    for headers, status in [
        ({"Host": "shop.test"}, 204),
        ({"Sec-Fetch-Site": "same-origin"}, 204),
        ({"X-Forwarded-Host": "shop.test"}, 204),
        ({}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"X-Forwarded-Host": "agent.test"}, 403),
    ]:
        assert api.post("/sessions/s/cancel", headers=headers).status_code == status, headers


@pytest.mark.parametrize(
    ("authenticate", "token"),
    [
        (None, None),
        (lambda _: Caller("ann", token="ann-key"), None),
        (lambda _: Caller("ann", token="hers"), "hers"),
    ],
)
def test_one_of_our_keys_is_never_the_callers_token(
    serve, write_agent, monkeypatch, authenticate, token
):
    monkeypatch.setenv("HOLODECK_API_KEYS", "ann:ann-key")
    tokens, session = set(), Runtime.session
    monkeypatch.setattr(
        Runtime, "session", lambda *a, **named: tokens.add(named["token"]) or session(*a, **named)
    )
    api = serve(write_agent(), app=partial(create_app, authenticate=authenticate))
    list(frames(api.post("/awp", json=run_input(user("1", "Hi")), headers=bearer("ann-key"))))
    assert tokens == {token}


def test_roles_are_listed_as_keys_are(serve, write_agent, monkeypatch, caplog):
    monkeypatch.setenv("HOLODECK_API_KEYS", "lea:lea-key")
    monkeypatch.setenv("HOLODECK_ROLES", " lea : leads,\nlea:app:admin,lae:x,lea:leads,")
    me = serve(write_agent()).get("/me", headers=bearer("lea-key")).json()
    assert me == {"owner": "lea", "roles": ["leads", "app:admin"]}
    assert "of HOLODECK_ROLES has no API key" in caplog.text
    for listed in ["lea", "lea:leads,admin", "lea:leads ops:admin"]:
        monkeypatch.setenv("HOLODECK_ROLES", listed)
        with pytest.raises(ConfigError, match="HOLODECK_ROLES is not OWNER:ROLE"):
            create_app(Runtime(write_agent()))
