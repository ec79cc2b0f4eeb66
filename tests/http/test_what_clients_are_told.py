"""What the server says so that a client need not guess: branches, requests, speakers, matches."""

from contextlib import ExitStack

import pytest

from tests.http.client import TOOLS, Client, problem, refunds, take_until
from tests.http.shop import ANN, BOB, LEA, decide, inbox, open_shop
from tests.support.model import Call, Hold, Refuse
from tests.support.server import ServeProcess
from tests.teams.conftest import team  # noqa: F401
from tests.teams.scripts import agent, ask, calls, pay

# ruff: noqa: F811
pytestmark = pytest.mark.slow


def test_a_message_goes_on_from_the_branch_that_its_writer_has_seen(serve, write_agent, model):
    api = serve(write_agent())
    seen = api.say("One")["message_id"]
    api.say("Two")
    api.say("Other", replaces=seen)
    api.say("Three", branch=seen)
    assert model.requests[-1].texts("user") == ["One", "Two", "Three"]
    problem(api.chat("Four", branch=seen, parent=seen), 422, "invalid_request")
    api.delete("/sessions/s")
    problem(api.chat("Four", branch=seen), 404, "not_found")
    assert api.get("/sessions").json()["sessions"] == []


def test_a_cancel_ends_the_turn_that_it_names(serve, write_agent, model):
    api = serve(write_agent())
    model.reply("One ", hold := Hold(), "whole.")
    with ExitStack() as streams:
        first = streams.enter_context(api.streaming("First"))
        take_until(first, "message_delta")
        second = streams.enter_context(api.streaming("Second"))
        api.post("/sessions/s/cancel", params={"message_id": next(second).data["message_id"]})
        hold.release.set()
        assert [[*each][-1].data["status"] for each in (first, second)] == [
            "completed",
            "cancelled",
        ]


def test_a_lead_is_told_what_came_of_a_request_and_that_another_repeats_it(
    serve, write_agent, monkeypatch, model, tmp_path
):
    api = open_shop(serve, write_agent, monkeypatch)
    model.reply(Call("refund", {"order": 7}))
    asked = api.say("Refund")
    assert [each["can_answer"] for each in asked["pending_approvals"]] == [False]
    assert api.get("/sessions/s").json()["waiting_for"] == asked["waiting_for"]
    [request] = inbox(api)
    address = f"/approvals/{request['id']}"
    assert api.get(address, headers=LEA).json()["outcome"] is None
    decide(api, request).raise_for_status()
    api.get("/sessions/s/stream")
    state = {"outcome": "approved", "by": "lea", "status": "success", "outcome_unknown": False}
    assert api.get(address, headers=LEA).json() == {"id": request["id"], **state}
    for other in (ANN, BOB):
        problem(api.get(address, headers=other), 403, "forbidden")

    model.reply(Call("refund", {"order": 7}), Call("refund", {"order": 8}))
    again = api.say("", replaces=asked["message_id"])
    for listed in (inbox(api), again["pending_approvals"]):
        marks = {each["arguments"]["order"]: each.get("is_repeat") for each in listed}
        assert marks == {7: True, 8: None}
    assert refunds(tmp_path) == [7]


def test_a_delegates_request_is_a_repeat_too_and_its_bar_covers_the_wait(serve, team):
    team.add("low", calls(pay("p")))
    api = serve(team.add("demo", calls(ask("low")), tools=[agent("low")]))
    first = api.say("Go")
    [request] = first["pending_approvals"]
    assert (request["can_answer"], request.get("is_repeat")) == (True, None)
    api.post(f"/sessions/s/approvals/{request['tool_call_id']}", json={"approve": True})
    top, child = api.get(f"/sessions/s/turns/{first['message_id']}/requests").json()["requests"]
    assert top["at"] <= top["tool_calls"][0]["at"] <= child["at"]
    assert api.say("", replaces=first["message_id"])["pending_approvals"][0]["is_repeat"]


def test_one_inbox_pages_through_all_the_servers_agents(write_agent, model, tmp_path):
    gated = {"functions": TOOLS, "gated": ["refund"]}
    sales = write_agent(name="sales", **gated).rename(tmp_path / "sales.yaml")
    with (
        ServeProcess(sales, write_agent(name="desk", **gated)) as server,
        Client(server.url) as api,
    ):
        names = ["desk", "sales", "desk"]
        for order, name in enumerate(names):
            model.reply(Call("refund", {"order": order}))
            api.post(f"/agent/{name}/chat", json={"message": "Refund"}).raise_for_status()
        first = api.get("/approvals?limit=2").json()
        rest = api.get("/approvals", params={"after": first["next"]}).json()
        listed = first["approvals"] + rest["approvals"]
        assert ([each["agent_name"] for each in listed], rest["next"]) == (names, None)
        assert len(api.get("/agent/sales/approvals").json()["approvals"]) == 1
        api.post(f"/approvals/{listed[0]['id']}", json={"approve": True}).raise_for_status()
        api.get(f"/agent/desk/sessions/{listed[0]['session_id']}/stream")
        assert refunds(tmp_path) == [0]


def test_an_agent_that_fails_after_a_handoff_is_named(serve, team):
    team.add("sales", lambda _: [Refuse(400, "No.")])
    top = team.add("demo", lambda _: ["Wait.", Call("sales")], tools=[agent("sales", handoff=True)])
    api = serve(top)
    api.chat("Buy")
    told = [(each["agent"], each.get("status")) for each in api.messages()[1:]]
    assert told == [("demo", None), ("sales", "failed")]


def test_a_resumed_turn_has_the_sources_that_the_failed_one_found(
    serve, write_agent, model, tmp_path
):
    (tmp_path / "refunds.md").write_text("# Refunds\nFive days.")
    tool = {"name": "kb", "type": "hierarchical_document", "source": "*.md"}
    api = serve(write_agent(tools=[tool | {"search_mode": "keyword"}]))
    model.reply(Call("kb_search", {"query": "refunds"}))
    model.reply(Refuse(500, "On fire."))
    assert api.chat("When?").status_code == 502
    resumed = api.post("/sessions/s/resume").json()
    assert [each["text"] for each in resumed["sources"]] == ["Five days."]
    assert api.messages()[-1]["sources"] == resumed["sources"]


@pytest.mark.parametrize(
    ("reply", "query", "excerpt"),
    [
        ("A café\nin Oslo.", "oslo cafe", "A café in Oslo."),
        ("word " * 99 + "Oslo" + "!" * 200, "osl", "…" + "word " * 4 + "Oslo" + "!" * 116 + "…"),
        ("あ" * 99 + "東京", "東京", "…" + "あ" * 43 + "東京"),
    ],
    ids=["short", "long", "unspaced"],
)
def test_a_hit_names_the_turn_that_has_the_words(serve, write_agent, model, reply, query, excerpt):
    api = serve(write_agent())
    model.reply(reply)
    left = api.say("Where?")["message_id"]
    model.reply("A cafe.")
    api.say("", replaces=left)
    [hit] = api.get("/sessions", params={"q": query}).json()["sessions"]
    assert (hit["message_id"], hit["excerpt"]) == (left, excerpt)
