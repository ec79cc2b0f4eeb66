"""Guarantees 1 to 9 of docs/guarantees.md: actors, slots, and how turns begin and end."""

import asyncio

import pytest

from holodeck import (
    CapacityError,
    StoreError,
    TextChunk,
    ToolCall,
    ToolStarted,
    TurnEnded,
)
from holodeck.backends import BackendSessionError, ToolResult
from holodeck.turns import driver
from tests.guarantees.looking import locked, stored
from tests.support.puppet import Puppet, PuppetSession
from tests.support.turns import first
from tests.support.waiting import until


async def test_01_a_session_has_one_actor_and_one_running_turn(start, puppet):
    runtime = await start(on_execution_start=(begun := []).append)
    turns = await asyncio.gather(*(runtime.session("s").submit(f"wait {n}") for n in range(5)))
    for number, turn in enumerate(turns):
        play = await puppet.turn()
        transcript = await runtime.session("s").transcript()
        assert [t.status for t in transcript.turns[number:]] == ["running"] + ["queued"] * (
            4 - number
        )
        assert begun == puppet.asked == [f"wait {n}" for n in range(number + 1)]
        play.do(None)
        await turn.result()

    assert puppet.most_live == 1


async def test_02_live_sessions_stay_under_the_cap_and_no_slot_leaks(start, puppet):
    runtime = await start(max_sessions=2)
    for ending in (None, BackendSessionError("no"), ValueError("bug"), "cancel"):
        turns = [await runtime.session().submit("wait") for _ in range(2)]
        plays = [await puppet.turn() for _ in turns]
        with pytest.raises(CapacityError, match=r"Maximum concurrent sessions \(2\) reached"):
            await runtime.session().send("a third")
        puppet.closing = asyncio.Event()
        for turn, play in zip(turns, plays, strict=True):
            await turn.cancel() if ending == "cancel" else play.do(ending)
            await first(turn, TurnEnded)
        newcomer = asyncio.create_task(runtime.session().send("hello"))
        await until(lambda: runtime.stats().idle < 2)
        await runtime.session().history()
        assert runtime.stats().busy == 0, "The newcomer must wait for a backend session to close."
        puppet.closing.set()
        await newcomer

    assert puppet.most_live == 2


async def test_03_a_message_that_races_with_expiry_is_handled_once(start, puppet):
    runtime = await start(idle_timeout=0.01)
    session = runtime.session()
    puppet.closing = asyncio.Event()
    await session.send("one")
    await until(lambda: runtime.stats().idle == runtime.stats().busy == 0)
    racing = asyncio.create_task(session.send("two"))
    await runtime.session().history()
    puppet.closing.set()

    assert (await racing).content == "echo two"
    await session.send("three")
    assert puppet.asked == ["one", "two", "three"]


async def test_04_a_busy_session_is_never_put_to_sleep(start, puppet):
    runtime = await start(max_sessions=2, idle_timeout=0.05)
    busy = runtime.session()
    await busy.send("idle for a moment")
    turn = await busy.submit("wait")
    play = await puppet.turn()
    for _ in range(3):
        await runtime.session().send("pushes the longest idle out")
    await until(lambda: (runtime.stats().busy, runtime.stats().idle) == (1, 0))
    play.do("still here", None)

    assert (await turn.result()).content == "still here"


async def test_05_every_accepted_turn_gets_exactly_one_ending(start, puppet, tmp_path):
    runtime = await start()
    session = runtime.session()
    turns = [await session.submit("wait") for _ in range(6)]
    await turns[5].cancel()
    (await puppet.turn()).do(None)
    (await puppet.turn()).do(ValueError("bug"))
    play = await puppet.turn()
    await play.context.gate.admit(ToolCall("c", "pay"), "approval")
    play.do(None)
    await puppet.turn()
    await turns[0].cancel()
    await runtime.__aexit__()

    endings = [[e.status async for e in t.events() if isinstance(e, TurnEnded)] for t in turns]
    expected = ["completed", "failed", "suspended", "interrupted", "interrupted", "cancelled"]
    assert endings == [[status] for status in expected]
    assert stored(tmp_path).count('"turn_ended"') == 6


async def test_06_an_ending_that_was_published_is_in_the_store(impatient, start, puppet, tmp_path):
    runtime = await start()
    turn = await runtime.session().submit("hello")
    await first(turn, TurnEnded)
    assert '"completed"' in stored(tmp_path)

    turn = await runtime.session("s").submit("wait")
    play, events = await puppet.turn(), []

    async def listen():
        async for event in turn.events():
            events.append(event)

    with locked(tmp_path):
        play.do("words", None)
        with pytest.raises(StoreError, match="locked"):
            await listen()
    assert [type(event) for event in events] == [TextChunk]
    assert (await runtime.session("s").transcript()).turns[0].status == "interrupted"


async def test_07_a_request_id_runs_once(start, puppet):
    runtime = await start()
    turns = await asyncio.gather(
        *(runtime.session("s").submit("pay", request_id="r") for _ in range(5))
    )
    await turns[0].result()
    await runtime.session("s").clear()
    await runtime.__aexit__()
    turns.append(await (await start()).session("s").submit("pay", request_id="r"))

    assert {(turn.id, (await turn.result()).content) for turn in turns} == {
        (turns[0].id, "echo pay")
    }
    assert puppet.asked == ["pay"]


async def test_08_a_late_event_or_cancel_touches_no_other_turn(start, puppet):
    session = (await start()).session()
    old = await session.submit("wait")
    old_play = await puppet.turn()
    await old.cancel()
    new = await session.submit("wait")
    play = await puppet.turn()
    play.do(ToolCall("c", "search"))
    await first(new, ToolStarted)

    await old.cancel()
    verdict = await old_play.context.gate.admit(ToolCall("late", "pay"))
    await old_play.context.gate.settle(ToolResult("c", "stale"))
    play.do(ToolResult("c", "fresh"), None)
    reply = await new.result()

    assert verdict.action == "deny"
    assert (reply.status, [call.result for call in reply.tool_calls]) == ("completed", ["fresh"])


async def test_09_cancel_and_stop_do_not_wait_for_a_backend_that_hangs(start, monkeypatch):
    monkeypatch.setattr(driver, "STOP_DEADLINE", 0.05)
    hanging, released = asyncio.Queue(), asyncio.Event()

    class Deaf(PuppetSession):
        async def send_streaming(self, message, turn=None):
            hanging.put_nowait(message)
            while not released.is_set():
                try:
                    await released.wait()
                except asyncio.CancelledError:
                    continue
            yield "too late"

    class Stubborn(Puppet):
        async def create_session(self, state=None):
            self.live.add(session := Deaf(self, state))
            return session

    runtime = await start(backend=(backend := Stubborn()))
    session = runtime.session()
    try:
        async with asyncio.timeout(30):
            cancelled = await session.submit("one")
            await hanging.get()
            await session.cancel()
            stopped = await session.submit("two")
            await hanging.get()
            await runtime.__aexit__()
    finally:
        released.set()
    await until(lambda: not backend.live)

    assert [e.status async for e in cancelled.events()] == ["cancelled"]
    assert [e.status async for e in stopped.events()] == ["interrupted"]
