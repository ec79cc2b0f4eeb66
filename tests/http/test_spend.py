"""What each protocol says that a turn cost, and how it refuses an owner who is past a limit."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from tests.http.client import CHAT, TOOLS, frames, problem, run_input, user
from tests.http.shop import ANN, BOB, OPS, PEOPLE
from tests.support.model import Call, Hold, Refuse
from tests.support.wire import COMPLETION_TOKENS, PROMPT_TOKENS

pytestmark = pytest.mark.slow

PRICED = {"price": {"input": 1000, "output": 1000}}
TOKENS = PROMPT_TOKENS + COMPLETION_TOKENS
COST = pytest.approx(TOKENS / 1000)
ADD = Call("add", {"a": 1, "b": 2})
V1 = "/v1/chat/completions"


@pytest.fixture
def shop(serve, write_agent, monkeypatch):
    def start(**sections):
        for name, value in PEOPLE.items():
            monkeypatch.setenv(name, value)
        api = serve(write_agent(functions=TOOLS, **{"model": PRICED} | sections))
        api.headers.update(ANN)
        return api

    return start


def ask(api, number):
    """One turn in a new conversation, by each route in turn."""
    path, body = [
        (CHAT, {"message": "Hi"}),
        (f"{CHAT}/stream", {"message": "Hi"}),
        ("/awp", run_input(user("1", "Hi"), thread=str(number))),
        (V1, {"messages": [user("1", "Hi")]}),
        (V1, {"messages": [user("1", "Hi")], "stream": True}),
    ][number % 5]
    return api.post(path, json=body)


def refusal(response):
    """The code and `Retry-After` of a 429, in whichever shape its route has."""
    assert response.status_code == 429
    wait, error = int(response.headers["retry-after"]), response.json()["error"]
    if response.url.path == V1:
        return error["code"], wait
    problem(response, 429, error)
    assert response.json()["retry_after"] == wait
    return error, wait


@pytest.mark.parametrize("status", ["completed", "failed", "cancelled"])
def test_every_rest_view_of_a_turn_has_its_spend(shop, model, status):
    api, hold = shop(), Hold()
    if status != "completed":
        model.reply(ADD)
        model.reply(hold if status == "cancelled" else Refuse(400, "No."))
    once = {"Idempotency-Key": "1"}
    address = api.chat("Hi", headers=once | {"Prefer": "respond-async"}).headers["location"]
    if status == "cancelled":
        hold.reached.wait()
        api.post("/sessions/s/cancel")
    reply, last = api.chat("Hi", headers=once), list(frames(api.get("/sessions/s/stream")))[-1]
    assert api.get(address).json()["status"] == status
    used = reply.json()["tokens_used"]
    # The request that was cancelled has an estimate.
    assert (
        used["total_tokens"] > TOKENS if status == "cancelled" else used["total_tokens"] == TOKENS
    )
    cost = pytest.approx(used["total_tokens"] / 1000)
    for view in (reply.json(), last.data, api.get(address).json(), api.messages()[-1]):
        assert (view["tokens_used"], view["cost_usd"]) == (used, cost)
        assert view["model"] == model.requests[0].body["model"]
        assert view["execution_time_ms"] == reply.json()["execution_time_ms"] > 0


@pytest.mark.parametrize(("settings", "cost"), [(PRICED, COST), ({"name": "homemade"}, None)])
def test_each_protocol_has_the_cost_which_is_null_without_a_price(shop, settings, cost):
    api = shop(model=settings)
    assert api.say("Hi")["cost_usd"] == api.messages()[-1]["cost_usd"] == cost
    assert list(frames(ask(api, 2)))[-1].data["metadata"].get("costUsd") == cost
    assert ask(api, 3).json()["usage"]["cost_usd"] == cost


def test_usage_is_the_callers_own_unless_they_are_an_admin(shop):
    api = shop()
    ask(api, 3)
    api.say("Hi", headers=BOB)
    api.delete("/sessions/s", headers=BOB)

    def usage(headers, **query):
        return api.get("/usage", params=query, headers=headers)

    own = usage(BOB, by="owner").json()
    assert (own["total"]["cost_usd"], own["groups"]) == (COST, {"bob": own["total"]})
    assert list(usage(OPS, by="owner").json()["groups"]) == ["ann", "bob"]
    today = datetime.now(UTC).date()
    for name, days, turns in [("since", -1, 2), ("since", 1, 0), ("until", -2, 0)]:
        assert usage(OPS, **{name: today + timedelta(days)}).json()["total"]["turns"] == turns
    assert "by" in problem(usage(OPS, by="week"), 422, "invalid_request")
    assert "since" in problem(usage(OPS, since="null"), 422, "invalid_request")


@pytest.mark.parametrize(("limit", "longest"), [("concurrent_turns", 1), ("turns_per_minute", 60)])
def test_of_50_requests_at_once_only_the_allowed_run(shop, model, limit, longest):
    api, hold = shop(limits={"per_owner": {limit: 3}}), Hold()
    model.otherwise = lambda _: [hold, "Done."]
    with ThreadPoolExecutor(50) as pool:
        asked = [pool.submit(ask, api, number) for number in range(50)]
        try:
            refused = [refusal(each.result()) for each in islice(as_completed(asked, 50), 47)]
        finally:
            hold.release.set()
    assert all(code == "rate_limited" and 1 <= wait <= longest for code, wait in refused)
    assert Counter(each.result().status_code for each in asked) == {200: 3, 429: 47}
    assert len(model.requests) == 3
    api.say("Hi", headers=BOB)


def test_50_requests_at_once_overshoot_a_budget_by_no_more_than_the_open_turns(shop, model):
    api = shop(limits={"per_owner": {"usd_per_day": TOKENS / 2000, "concurrent_turns": 4}})
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda number: ask(api, number), range(50)))
    assert 1 <= len(model.requests) <= 4
    spent = api.get("/usage").json()["total"]["cost_usd"]
    assert spent == pytest.approx(len(model.requests) * TOKENS / 1000)
    for number in range(5):
        code, wait = refusal(response := ask(api, number))
        assert (code, 0 < wait <= 86_400) == ("budget_exceeded", True)
    assert response.headers["x-should-retry"] == "false"


def test_a_turn_that_reaches_its_own_limit_says_so_on_each_protocol(shop, model):
    api = shop(limits={"per_turn": {"tokens": 1}})
    model.otherwise = lambda _: [Call("add", ADD.arguments)]
    whole, stream, run, completion, chunks = (ask(api, number) for number in range(5))
    problem(whole, 429, "budget_exceeded")
    assert "retry-after" not in whole.headers
    assert list(frames(stream))[-1].data["error"] == "budget_exceeded"
    failed = list(frames(run))[-1].data
    assert (failed["code"], failed["metadata"]["costUsd"]) == ("budget_exceeded", COST)
    assert (completion.status_code, completion.headers["x-should-retry"]) == (429, "false")
    assert list(frames(chunks))[-1].data["error"]["code"] == "budget_exceeded"
