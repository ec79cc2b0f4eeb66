"""`POST /agent/{name}/runs` takes any JSON, and a repeat runs nothing."""

import pytest

from tests.support.waiting import block_until
from tests.workflows.conftest import write_flow  # noqa: F401

RUNS = "/agent/demo/runs"


def outcome(api, accepted):
    def ended():
        run = api.get(accepted.headers["location"]).json()
        return run["status"] not in ("queued", "running") and run

    assert accepted.status_code == 202, accepted.text
    return block_until(ended)


def test_the_json_is_the_message_and_the_same_again_is_a_repeat(serve, write_agent, model):
    api, body = serve(write_agent()), '{"sum": 1.10, "to": "Zoë"}'

    def post(content, session="s", **headers):
        return api.post(RUNS, params={"session_id": session}, content=content, headers=headers)

    first = post(body)
    assert outcome(api, first)["content"] == f"You said: {body}"
    assert outcome(api, post("[null]"))["content"] == "You said: [null]"
    for again in (body, '\ufeff{"to":"Zo\\u00eb",\n"sum":1.10}\n'):
        assert post(again).json() == first.json()
    assert len(model.requests) == 2
    for other in (post(body, "t"), post(body, **{"Idempotency-Key": "k"})):
        assert outcome(api, other)["run_id"] != first.json()["run_id"]
    assert post("[null]", **{"Idempotency-Key": "k"}).status_code == 422


@pytest.mark.parametrize(
    ("body", "cause"),
    [("", "not JSON"), ("a=1", "not JSON"), (f'"{"a" * 10_000}"', "max_message_chars")],
    ids=["empty", "form", "long"],
)
def test_a_refused_body_stores_nothing(serve, write_agent, body, cause):
    api = serve(write_agent())
    refused = api.post(RUNS, params={"session_id": "s"}, content=body)
    assert (refused.status_code, cause in refused.json()["detail"]) == (422, True)
    assert api.get("/sessions/s").status_code == 404


def test_a_workflow_gets_the_json_as_its_type(serve, write_flow):  # noqa: F811
    source = "async def run(flow, words: list[str]): return len(words)"
    api = serve(write_flow(source, name="demo"))
    assert outcome(api, api.post(RUNS, json=["word"] * 5000))["parsed"] == 5000
    assert api.post(RUNS, params={"session_id": "s"}, json={"a": 1}).status_code == 422
    assert api.get("/sessions/s").status_code == 404
