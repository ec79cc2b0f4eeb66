"""Runs over REST: their address, resuming them, and requests that wait for somebody else."""

import pytest

from tests.http.client import CHAT, TOOLS, frames, problem, refunds, text_of
from tests.http.shop import BOB, decide, inbox, open_shop
from tests.http.test_background import ASYNC, address, ending, state
from tests.support.model import Call, Hold, Refuse
from tests.support.waiting import block_until

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(serve, write_agent, monkeypatch):
    return open_shop(serve, write_agent, monkeypatch)


def test_the_address_follows_a_run_past_a_later_message_to_its_outcome(shop, model, tmp_path):
    model.reply("Asking.", call := Call("refund", {"order": 1}))
    location = address(accepted := shop.chat("Refund", headers=ASYNC))
    run_id, waiting = accepted.json()["run_id"], ending(shop, location)
    [wait] = waiting["waiting_for"]
    assert (waiting["status"], location) == ("suspended", f"/sessions/s/runs/{run_id}")
    assert (wait["kind"], wait["tool_call_id"], wait["can_answer"]) == ("approval", call.id, False)

    thanks = shop.say("Thanks")
    assert (thanks["status"], thanks["waiting_for"]) == ("completed", [])
    assert state(shop, location) == waiting
    model.reply("Refunded.")
    decide(shop, inbox(shop)[0]).raise_for_status()
    done = ending(shop, location)
    assert (done["status"], done["content"]) == ("completed", "Asking.\n\nRefunded.")
    assert (done["waiting_for"], done["pending_approvals"], done["new_session"]) == ([], [], True)
    assert [each["status"] for each in done["tool_calls"]] == ["success"]
    assert done["tokens_used"]["total_tokens"] > waiting["tokens_used"]["total_tokens"]
    assert refunds(tmp_path) == [1]

    runs = [message["run_id"] for message in shop.messages()]
    assert runs == [run_id, run_id, thanks["run_id"], thanks["run_id"], run_id]
    assert state(shop, f"/sessions/s/turns/{run_id}")["status"] == "suspended"
    problem(shop.get(location, headers=BOB), 404, "not_found")


def test_a_request_is_withdrawn_alone_and_without_the_model(shop, model, tmp_path):
    model.reply(*(calls := [Call("refund", {"order": order}) for order in (1, 2)]))
    location = f"/sessions/s/runs/{shop.say('Refund both')['run_id']}"
    one, two = (f"/sessions/s/approvals/{call.id}" for call in calls)
    problem(shop.delete(one, headers=BOB), 404, "not_found")
    problem(shop.delete(f"{one}0"), 404, "not_found")
    assert [shop.delete(one).status_code for _ in range(2)] == [204, 204]
    assert [w["tool_call_id"] for w in ending(shop, location)["waiting_for"]] == [calls[1].id]
    assert len(model.requests) == 1
    [request] = inbox(shop)
    decide(shop, request).raise_for_status()
    problem(shop.delete(two), 409, "already_decided")
    assert (ending(shop, location)["status"], refunds(tmp_path)) == ("completed", [2])

    model.reply(last := Call("refund", {"order": 3}))
    location = f"/sessions/s/runs/{shop.say('Another')['run_id']}"
    shop.delete(f"/sessions/s/approvals/{last.id}").raise_for_status()
    assert (ending(shop, location)["status"], inbox(shop)) == ("cancelled", [])


@pytest.mark.parametrize("way", ["whole", "stream", "async"])
def test_a_failed_run_is_resumed_without_repeating_its_call(
    serve, write_agent, model, tmp_path, way
):
    api = serve(write_agent(functions=TOOLS))
    problem(api.post("/sessions/s/resume"), 404, "not_found")
    model.reply(Call("refund", {"order": 7}))
    model.reply(Refuse(401, "That key is revoked."))
    failure = api.chat("Refund").json()
    location = f"/sessions/{failure['session_id']}/runs/{failure['run_id']}"
    assert state(api, location)["error"] == failure
    problem(api.post("/sessions/s/resume", params={"run_id": "other"}), 409, "not_resumable")

    model.reply("Done.")
    headers = {"whole": {}, "stream": {"Accept": "text/event-stream"}, "async": ASYNC}[way]
    response = api.post("/sessions/s/resume", headers=headers)
    if way == "stream":
        first, *_, last = received = list(frames(response))
        assert first.data["run_id"] == last.data["run_id"] == failure["run_id"]
        assert text_of(received) == "Done."
    else:
        assert response.json()["run_id"] == failure["run_id"]
    assert (ending(api, location)["content"], refunds(tmp_path)) == ("Done.", [7])
    problem(api.post("/sessions/s/resume"), 409, "not_resumable")


def test_work_that_nobody_waits_for_queues_at_a_full_server(serve, write_agent, model):
    api = serve(write_agent(), max_sessions=1)
    model.reply(hold := Hold(), "First.")
    address(api.chat("One", "a", headers=ASYNC))
    hold.reached.wait()
    form = {"message": (None, "Three")}
    locations = [
        address(api.chat("Two", "b", headers=ASYNC)),
        address(api.post(f"{CHAT}/multipart", files=form, headers=ASYNC)),
    ]
    assert [state(api, each)["status"] for each in locations] == ["queued", "queued"]
    hold.release.set()
    block_until(lambda: len(model.requests) == 3)
    replies = [ending(api, each)["content"] for each in locations]
    assert replies == ["You said: Two", "You said: Three"]
