"""Users see that a summary was made, wherever they talk."""

import json

import pytest

from tests.http.client import Client, problem, run_input, user
from tests.support.server import serve_in_thread
from tests.support.terminal import holodeck


@pytest.fixture
def agent(write_agent, writer):
    return write_agent(history={"max_messages": 2})


@pytest.fixture
def api(agent):
    with serve_in_thread(agent) as server, Client(server.url) as client:
        yield client


def test_rest_tells_of_it_and_pages_the_transcript(api):
    ids = [api.say(text)["message_id"] for text in ("One", "Two")]
    with api.streaming("Three") as stream:
        assert [frame.event for frame in stream][:2] == ["stream_start", "summarised"]

    last = api.get("/sessions/s", params={"limit": 2}).json()
    assert [each["content"] for each in last["messages"]] == ["Two", "Fine.", "Three", "Fine."]
    summary = last["messages"][1]["summary"]
    assert (summary["text"], summary["through"]) == ("Gist 1", ids[1])
    first = api.get("/sessions/s", params={"limit": 2, "before": last["earlier"]}).json()
    assert [each["content"] for each in first["messages"]] == ["One", "Fine."]
    assert "earlier" not in first
    assert "no turn 'x'" in problem(api.get("/sessions/s?before=x"), 404, "not_found")
    for limit in ("0", "null"):
        assert api.get("/sessions/s", params={"limit": limit}).status_code == 422


def test_agui_tells_of_it(api):
    api.say("One")
    api.say("Two")
    with api.events("POST", "/awp", json=run_input(user("u3", "Three"))) as stream:
        assert "summarised" in [frame.data.get("name") for frame in stream]


def test_the_terminal_tells_of_it(agent):
    done = holodeck("chat", stdin="One\nTwo\nThree\n", cwd=agent.parent)
    assert (done.stdout + done.stderr).count("[Summary]") == 1
    (listed,) = json.loads(holodeck("sessions", "list", "--json", cwd=agent.parent).stdout)
    assert "Gist 1" in holodeck("sessions", "show", listed["id"], cwd=agent.parent).stdout
