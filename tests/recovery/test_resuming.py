import asyncio
import time

import pytest

from holodeck import (
    NotReadyError,
    ReasoningChunk,
    Reset,
    Runtime,
    TextChunk,
    TokenUsage,
    ToolCall,
    ToolStarted,
    ToolSuspended,
    TurnEnded,
)
from holodeck.backends import BackendError, ModelReply, Reasoning, ToolResult
from holodeck.messages.errors import BackendCrashError, BrokenReplyError
from tests.support.deaths import kill
from tests.support.model import Call, Cut
from tests.support.turns import first, text_so_far
from tests.support.waiting import until

USED = TokenUsage(10, 5, 15)


async def statuses(runtime):
    return [turn.status for turn in (await runtime.session("s").transcript()).turns]


async def killed_in_mid_turn(start, puppet, **execution):
    runtime = await start(execution)
    turns = [await runtime.session("s").submit(text) for text in ("wait", "two", "three")]
    await puppet.turn()
    await kill(runtime)
    return turns


async def test_a_killed_turn_goes_on_unasked_and_the_queue_follows_in_order(start, puppet):
    turns = await killed_in_mid_turn(start, puppet)
    await start(on_execution_complete=(replies := []).append)
    (await puppet.turn()).do("done", None)
    await until(lambda: len(replies) == 3)

    assert [(reply.turn_id, reply.content) for reply in replies] == list(
        zip([turn.id for turn in turns], ["done", "echo two", "echo three"], strict=True)
    )


async def test_a_stop_leaves_the_turn_to_the_next_process_and_says_so(start, puppet):
    runtime = await start()
    turn = await runtime.session("s").submit("wait")
    (await puppet.turn()).do("Half")
    await text_so_far(turn, "Half")
    await runtime.__aexit__()
    for attempt in (turn.result, runtime.session("s").transcript):
        with pytest.raises(NotReadyError, match="The server is restarting"):
            await attempt()

    joined = await (await start()).session("s").join(turn.id)
    (await puppet.turn()).do("Whole", None)
    events = [event async for event in joined.events(after=len("Half"))]

    assert [type(event) for event in events] == [Reset, TextChunk, TurnEnded]
    assert (events[0].content, (await joined.result()).content) == ("", "Whole")


async def test_reading_resumes_nothing_and_joining_resumes_one_conversation(start, puppet):
    await killed_in_mid_turn(start, puppet)
    runtime = await start(recover=False)
    assert await statuses(runtime) == ["running", "queued", "queued"]
    assert (puppet.asked, runtime.stats().busy) == (["wait"], 0)

    await runtime.session("s").join()
    assert (await puppet.turn()).message == "wait"


async def test_a_turn_that_is_cancelled_before_it_is_resumed_never_is(start, puppet):
    turns = await killed_in_mid_turn(start, puppet)
    runtime = await start(recover=False)
    await runtime.session("s").cancel()
    await (await runtime.session("s").join(turns[-1].id)).result()

    assert await statuses(runtime) == ["cancelled", "completed", "completed"]
    assert puppet.asked == ["wait", "two", "three"]


async def test_a_turn_that_keeps_killing_its_process_is_given_up_and_the_queue_runs(start, puppet):
    turns = await killed_in_mid_turn(start, puppet)
    for _ in range(2):
        runtime = await start()
        await puppet.turn()
        await kill(runtime)
    runtime = await start()
    await until(lambda: "three" in puppet.asked)

    with pytest.raises(NotReadyError, match=r"3 attempts \(execution.recovery_attempts\)"):
        await (await runtime.session("s").join(turns[0].id)).result()
    assert puppet.asked == ["wait", "wait", "wait", "two", "three"]


@pytest.mark.parametrize("why", ["too late", "off then", "off now", "imported"])
async def test_some_turns_are_never_resumed(start, puppet, why, monkeypatch, tmp_path):
    off = {"recovery": "interrupt"}
    turns = await killed_in_mid_turn(start, puppet, **(off if why == "off then" else {}))
    options = {}
    if why == "too late":
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3601)
    if why == "imported":
        options = {"store": tmp_path / "other.db"}
        await (await start(recover=False)).export_sessions(tmp_path / "export")
        await (await start(**options)).import_sessions(tmp_path / "export")
    runtime = await start(off if why == "off now" else {}, **options)

    assert await statuses(runtime) == ["interrupted"] * 3
    assert (await first(await runtime.session("s").join(turns[0].id), TurnEnded)).failure
    await runtime.session("s").send("four")
    assert puppet.asked == ["wait", "four"]


async def test_a_call_that_outlives_its_subprocess_is_awaited_and_all_usage_counts(start, puppet):
    turn = await (await start()).session("s").submit("wait")
    play, release, call = await puppet.turn(), asyncio.Event(), ToolCall("c", "slow")

    began = asyncio.Event()

    async def work():
        began.set()
        await release.wait()
        return ToolResult("c", "paid")

    play.do("Paying. ", USED, ModelReply("m", calls=(call,)), call)
    await first(turn, ToolStarted)
    running = asyncio.create_task(play.context.gate.run(work))
    await began.wait()
    play.do(Reasoning("Hm"), USED, BackendCrashError("killed"))
    await until(lambda: not puppet.live)
    running.cancel()
    release.set()
    reply = await turn.result()
    (again,) = puppet.live

    assert again.state.history[-1].messages[-1].tool_calls[0].result == "paid"
    assert (reply.content, reply.tokens_used) == ("Paying. \n\necho ", USED + USED)


async def test_a_listener_gets_a_reset_of_text_and_reasoning_back_to_the_last_call(start, puppet):
    turn = await (await start()).session("s").submit("wait")
    (await puppet.turn()).do(
        *[Reasoning("Kept"), "One. ", ToolCall("c", "t"), ToolResult("c", "r")],
        *[Reasoning("Lost"), "Tw", BrokenReplyError("cut")],
    )
    events = [event async for event in turn.events()]
    reset = next(event for event in events if isinstance(event, Reset))

    assert [e.text for e in events if isinstance(e, ReasoningChunk)] == ["Kept", "Lost"]
    assert (reset.content, reset.reasoning) == ("One. ", "Kept")
    assert sorted({event.seq for event in events}) == [event.seq for event in events]


async def test_a_broken_stream_is_asked_anew(write_agent, model, provider):
    model.reply("Half an ans", Cut())
    model.reply("A whole answer.")
    async with Runtime(write_agent(provider, execution={"recovery": "resume"})) as runtime:
        reply = await runtime.session().send("Hello")

    assert (reply.status, reply.content) == ("completed", "A whole answer.")
    assert [message["text"] for message in model.requests[-1].messages] == ["Hello"]


HANGS = """
import asyncio

async def refund(order: int) -> str:
    await asyncio.sleep(3600 if order == 7 else 0)
    return "refunded"
"""


async def test_asking_again_for_a_call_of_unknown_outcome_needs_approval(
    write_agent, model, provider
):
    path = write_agent(provider, functions=HANGS, execution={"recovery": "resume"})
    model.reply(Call("refund", {"order": 7}))
    model.reply(again := Call("refund", {"order": 7}), Call("refund", {"order": 8}))
    async with Runtime(path) as runtime:
        await first(await runtime.session("s").submit("Refund"), ToolStarted)
    async with Runtime(path) as runtime:
        reply = await (await runtime.session("s").join()).result()

    assert "outcome is unknown" in model.requests[1].texts("tool")[0]
    assert [(call.status, call.outcome_unknown) for call in reply.tool_calls] == [
        ("error", True),
        ("pending", False),
        ("success", False),
    ]
    assert [(call.call_id, call.needs) for call in reply.pending] == [(again.id, "approval")]


@pytest.mark.parametrize("recovery", ["interrupt", "resume"])
async def test_a_question_beside_a_slow_call_outlasts_a_kill(write_agent, model, recovery):
    tools = f"{HANGS}\ndef pay():\n    return 'paid'"
    path = write_agent(functions=tools, gated=["pay"], execution={"recovery": recovery})
    model.reply(Call("refund", {"order": 7}), pay := Call("pay"))
    async with Runtime(path) as runtime:
        await first(await runtime.session("s").submit("Go"), ToolSuspended)
        await kill(runtime)
    async with Runtime(path) as runtime:
        session = runtime.session("s")
        assert [call.call_id for call in (await session.transcript()).pending] == [pay.id]
        reply = await (await session.approve(pay.id)).result()

    assert [call.result for call in reply.tool_calls] == ["paid"]
    assert len(model.requests) == 2


async def test_a_turn_timeout_ends_a_hanging_turn_which_health_names_meanwhile(start, puppet):
    runtime = await start({"llm_timeout": 0.001})
    turn = await runtime.session().submit("wait")
    (await puppet.turn()).do(ToolCall("c", "slow"))
    await until(lambda: any("for slow" in line for line in runtime.health().diagnostics))
    assert turn.id in runtime.health().diagnostics[0]
    await turn.cancel()
    assert not runtime.health().diagnostics

    with pytest.raises(BackendError, match=r"execution\.turn_timeout"):
        await (await start({"turn_timeout": 0.05})).session().send("wait")


async def test_a_reply_without_end_is_stopped(start, puppet):
    turn = await (await start()).session().submit("wait")
    (await puppet.turn()).do(*["x" * 100_000] * 101)

    with pytest.raises(BackendError, match="past 10,000,000 characters"):
        await turn.result()
