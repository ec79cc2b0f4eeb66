"""What `input` hooks, `instructions` hooks and policies make of a request."""

import asyncio
import json

import pytest

from holodeck import Approval, Caller, ClientResult, ClientTool, File, HookError, InvalidFileError
from holodeck.hooks import running
from tests.hooks.conftest import LIFESPAN, hook, hooks_run, sent, tool
from tests.support.model import Call, Hold, Refuse, echo

GUARD = hook("input", "guard")
LOCATE = ClientTool("locate", "Finds the user.", {"type": "object", "properties": {}})
PRICED = {"price": {"input": 1000, "output": 1000}}


async def test_a_message_is_changed_or_refused_before_it_is_stored(start, provider, model, stored):
    async with start(GUARD, hook("input", "sign"), provider=provider) as runtime:
        session = runtime.session("s", owner="ann")
        refused = await session.send("something forbidden")
        assert (refused.status, refused.finish_reason) == ("completed", "refusal")
        assert (refused.content, refused.tokens_used.total_tokens) == ("Not here.", 0)
        assert not model.requests
        assert (await session.send("be rude")).content == "You said: be polite -ann"
        assert "Not here" not in sent(model.requests)
        assert "[blocked]" not in sent(model.requests)
        assert (await session.transcript()).title == "be polite -ann"
        assert await hooks_run(session) == [("input", "blocked"), *[("input", "changed")] * 2]
    assert b"be polite" in stored()
    assert b"forbidden" not in stored()
    assert b"be rude" not in stored()


async def test_files_context_and_uploads_pass_the_hook(start, model, stored):
    async with start(GUARD) as runtime:
        session = runtime.session()
        for brought in (
            {"files": [File("a.txt", b"forbidden")]},
            {"context": "forbidden", "state": {"note": "forbidden"}},
        ):
            reply = await (await session.submit("Hello", **brought)).result()
            assert reply.finish_reason == "refusal"
        with pytest.raises(InvalidFileError, match="Not here"):
            await runtime.upload(File("b.txt", b"forbidden"))
        files = [await runtime.upload(File("c.txt", b"rude upload")), File("d.txt", b"rude file")]
        await (await session.submit("Hello", files=files, context="rude context")).result()
    assert sent(model.requests).count("polite") == 3
    assert b"forbidden" not in stored()
    assert b"rude" not in stored()


async def test_a_history_loses_what_is_blocked_and_the_message_is_answered(start, model, stored):
    call = {"id": "c", "name": "pay", "arguments": {"to": ["rude"]}, "result": "rude result"}
    history = [
        {"role": "user", "content": "forbidden"},
        {"role": "assistant", "content": "rude reply", "tool_calls": [call]},
    ]
    async with start(GUARD) as runtime:
        assert (await runtime.session(history=history).send("Hi")).finish_reason == "stop"
    assert model.requests[0].texts("user") == ["[blocked]", "Hi"]
    assert b"forbidden" not in stored()
    assert b"rude" not in stored()


async def test_a_clients_result_is_withheld_and_the_call_approved_with_it_still_runs(
    start, provider, model, stored, logged
):
    gated = [tool("pay", approval="required")]
    model.reply(located := Call("locate"), paying := Call("pay", {"amount": 1}))
    async with start(GUARD, provider=provider, tools=gated) as runtime:
        session = runtime.session()
        await (await session.submit("Go", client_tools=[LOCATE])).result()
        answers = [ClientResult(located.id, "forbidden"), Approval(paying.id, True)]
        reply = await (await session.submit(answers=answers)).result()
        assert (reply.content, reply.finish_reason) == ("Not here.", "refusal")
        assert (logged(), len(model.requests)) == (["paid 1"], 1)
        await session.send("And now?")
    assert "its result is withheld" in model.requests[-1].texts("tool")[0]
    assert b"forbidden" not in stored()


async def test_an_approvers_blocked_reason_is_dropped_and_the_decision_stands(
    start, model, stored, logged
):
    model.reply(Call("pay", {"amount": 1}))
    async with start(GUARD, tools=[tool("pay", approval={"approvers": ["leads"]})]) as runtime:
        await (session := runtime.session()).send("Go")
        [request] = (await runtime.approvals(lead := Caller("lee", ["leads"]))).approvals
        await runtime.decide(request.id, lead, True, "forbidden")
        assert (await (await session.join()).result()).finish_reason == "stop"
    assert logged() == ["paid 1"]
    assert b"forbidden" not in stored()


@pytest.mark.parametrize(
    ("function", "message", "cause"),
    [
        ("guard", "crash 4242", "ValueError"),
        ("guard", "exit", "failed"),
        ("hang", "Hello", "took more than"),
        ("wrong", "Hello", "returned bool"),
    ],
)
async def test_a_hook_that_fails_lets_nothing_through(
    start, model, monkeypatch, caplog, function, message, cause
):
    async with start(hook("input", function)) as runtime:
        if function == "hang":
            monkeypatch.setattr(running, "DEADLINE", 0.01)
        with pytest.raises(HookError, match=cause) as raised:
            await runtime.session("s").send(message)
        assert raised.value.retriable
        assert await runtime.session("s").transcript() is None
    assert not model.requests
    assert "4242" not in str(raised.value) + caplog.text


async def test_instructions_are_asked_once_in_a_run_and_follow_all_that_is_cached(
    start, provider, model, logged
):
    model.reply(call := Call("pay", {"amount": 1}))
    sections = {"tools": [tool("pay", approval="required")], "lifespan": LIFESPAN}
    async with start(hook("instructions", "about"), provider=provider, **sections) as runtime:
        await (session := runtime.session(owner="ann")).send("Go")
        await (await session.approve(call.id)).result()
        assert (await session.history())[0]["content"] == "Go"
    assert logged() == ["entered", "asked", "paid 1", "left"]
    for request in model.requests:
        assert "The customer is ann, on the pool." in str(request.messages)
        assert "The customer" not in request.system


def judging(request):
    if "company's policy" not in request.system:
        return echo(request)
    text = request.messages[-1]["text"]
    parts = json.loads(text[text.index("{") : text.rindex("}") + 1])["parts"]
    return [json.dumps({"broken_by": [p["number"] for p in parts if "weather" in p["text"]]})]


async def test_a_policy_is_judged_first_and_its_cost_counts(start, provider, model, stored):
    policy = {"when": "input", "policy": "Only the shop", "reason": "Ask about the shop."}
    model.otherwise = judging
    async with start(policy, provider=provider, model=PRICED) as runtime:
        session = runtime.session()
        refused = await session.send("How is the weather?")
        assert (refused.content, refused.finish_reason) == ("Ask about the shop.", "refusal")
        assert len(model.requests) == 1
        assert "Only the shop" in model.requests[0].system
        answered = await session.send("Any bells?")
        assert answered.content == "You said: Any bells?"
        assert answered.cost_usd > refused.cost_usd > 0
        total = (await runtime.usage()).total.cost_usd
        assert total == pytest.approx(answered.cost_usd + refused.cost_usd)
    assert b"weather" not in stored()


async def test_a_slow_judge_holds_up_only_its_own_message(start, model):
    model.otherwise = judging
    model.reply(hold := Hold(), '{"broken_by": []}')
    async with start({"when": "input", "policy": "Only the shop"}) as runtime:
        slow = asyncio.create_task(runtime.session("s").send("First"))
        await hold.reached
        assert await runtime.session("s").transcript() is None
        assert (await runtime.session("s").send("Second")).content == "You said: Second"
        hold.release.set()
        assert (await slow).content == "You said: First"


@pytest.mark.parametrize("verdict", ["Fine.", '{"broken_by": [7]}', Refuse(400, "No")])
async def test_a_judge_without_a_verdict_is_a_failure_and_no_refusal(start, model, verdict):
    model.reply(verdict)
    async with start({"when": "input", "policy": "Only the shop"}) as runtime:
        with pytest.raises(HookError):
            await runtime.session().send("Hello")
    assert len(model.requests) == 1


async def test_a_policy_on_output_withholds_the_reply_and_its_cost_counts(start, model, stored):
    model.otherwise = judging
    model.reply("Lovely weather.")
    async with start({"when": "output", "policy": "No small talk"}, model=PRICED) as runtime:
        reply = await runtime.session().send("Hello")
        assert (reply.content, reply.finish_reason) == ("This reply was withheld.", "refusal")
        assert (await runtime.usage()).total.cost_usd == pytest.approx(reply.cost_usd)
    assert len(model.requests) == 2
    assert b"weather" not in stored()
