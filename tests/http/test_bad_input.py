"""Whatever a client sends, it gets a problem that names the cause."""

import http.client

import pytest

from holodeck.hosting import MAX_NESTING
from tests.http.client import CHAT, problem

pytestmark = pytest.mark.slow

NESTED = b"[" * 100_000 + b"]" * 100_000


@pytest.fixture
def api(serve, write_agent):
    return serve(write_agent())


def test_a_bad_message_is_named_and_leaves_the_session_usable(api):
    for body, cause in [
        (b"", "JSON"),
        (b'{"message": "Hi"', "JSON"),
        (b'{"message": "\\ud800 alone"}', "JSON"),
        (b'{"message": "\xff"}', "UTF-8"),
        (b'{"message": "Hi", "x": %b}' % NESTED, "nested"),
        (b"[]", "object"),
        (b"{}", "message"),
        (b'{"message": 7}', "message"),
        (b'{"message": " "}', "empty"),
        (b'{"message": "a\\u0000"}', "control"),
        (b'{"message": "%b"}' % (b"a" * 10_001), "over 10,000 characters, so it was"),
        (b'{"message": "Hi", "session_id": "a\\n"}', "session id"),
        (b'{"message": "Hi", "on_busy": "wait"}', "on_busy"),
        (b'{"message": "Hi", "files": [{}]}', "content"),
    ]:
        for path in (CHAT, f"{CHAT}/stream"):
            assert cause in problem(api.post(path, content=body), 422, "invalid_request")
    assert api.get("/sessions").json()["sessions"] == []
    with_bom = api.post(CHAT, content=b'\xef\xbb\xbf{"message": "a\\tb\\r\\n"}')
    assert with_bom.json()["status"] == "completed"
    assert api.say("🌍" * 10_000)["status"] == "completed"


def test_a_bad_run_is_named(api):
    run = b'{"threadId": "t", "runId": "r", %b}'
    asking = b'"messages": [{"id": "1", "role": "user", "content": %b}]'
    for body, cause in [
        (b"{}", "threadId"),
        (run % b'"messages": []', "no user message"),
        (run % (b'"messages": [], "state": ' + NESTED), "nested"),
        (run % (asking % b"7"), "content"),
        (run % (asking % b'"\\ud800 alone"'), "JSON"),
        (run % (asking % b'""'), "empty"),
        (run % (asking % b'[{"type": "image"}]'), "source"),
        (run % (asking % b'"Hi"' + b', "tools": [{"name": "a"}]'), "description"),
    ]:
        assert cause in problem(api.post("/awp", content=body), 422, "invalid_request")


def test_json_may_nest_as_deeply_as_the_stated_limit_and_no_more(api):
    def nested(levels):
        return "[" * (levels - 1) + "]" * (levels - 1)

    def completion(levels):
        call = {"id": "c", "function": {"name": "f", "arguments": f'{{"a": {nested(levels)}}}'}}
        messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool"}]
        return api.post("/v1/chat/completions", json={"messages": messages})

    body = '{"message": "%s", "ignored": %s}'
    assert api.post(CHAT, content=body % ("[" * 500, nested(MAX_NESTING))).status_code == 200
    refused = api.post(CHAT, content=body % ("Hi", nested(MAX_NESTING + 1)))
    assert "100 levels" in problem(refused, 422, "invalid_request")
    assert "100 levels" in completion(MAX_NESTING + 1).json()["error"]["message"]


def test_a_bad_form_is_named(api):
    part = b'--x\r\nContent-Disposition: form-data; name="message"\r\n\r\n'
    for kind, body, cause in [
        ("application/json", b"{}", "multipart"),
        ("multipart/form-data; boundary=x", b"--x\r\n(not a header)\r\n", "malformed"),
        ("multipart/form-data; boundary=x", part + b"Hi", "Unexpected end"),
        ("multipart/form-data; boundary=x", part + b"\xff\r\n--x--\r\n", "UTF-8"),
    ]:
        response = api.post(f"{CHAT}/multipart", content=body, headers={"Content-Type": kind})
        assert cause in problem(response, 422, "invalid_request")


def test_a_declared_size_past_the_limit_is_refused_before_the_body(api):
    connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=60)
    connection.request("POST", CHAT, headers={"Content-Length": str((100 << 20) + 1)})
    assert connection.getresponse().status == 413
    connection.close()


def test_a_body_past_a_limit_is_refused_without_a_declared_size(api):
    endless = (b" " * (1 << 20) for _ in range(101))
    assert "100 MB" in problem(api.post(CHAT, content=endless), 413, "too_large")
    crowded = b'{"state": [%b{}]}' % (b"{}," * 600_000)
    assert "1,000,000" in problem(api.post("/awp", content=crowded), 413, "too_large")


def test_what_does_not_exist_is_a_problem_too(api):
    problem(api.post("/agent/other/chat", json={"message": "Hi"}), 404, "not_found")
    problem(api.get("/nowhere"), 404, "not_found")
    problem(api.get("/docs/LICENSE"), 404, "not_found")
    problem(response := api.get(CHAT), 405, "method_not_allowed")
    assert response.headers["allow"] == "POST"
    assert "limit" in problem(api.get("/sessions?limit=x"), 422, "invalid_request")
    problem(api.get("/sessions/s/stream", headers={"Last-Event-ID": "7"}), 422, "invalid_request")
    assert api.head("/health").status_code == 200


def test_an_unexpected_error_shows_in_the_log_alone(api, monkeypatch, caplog):
    monkeypatch.setattr("holodeck.Runtime.stats", lambda _: {}["inner detail"])
    assert "inner detail" not in problem(api.get("/stats"), 500, "internal_error")
    assert "inner detail" in caplog.text
