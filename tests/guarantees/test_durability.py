"""Guarantees 10 to 17 of docs/guarantees.md: what is stored, replayed and cleaned up."""

import asyncio
import json
import os
import tracemalloc

import httpx
import psutil
import pytest

from holodeck import (
    Reset,
    Runtime,
    SessionBusyError,
    StoreError,
    TextChunk,
    ToolCall,
    ToolStarted,
)
from holodeck.backends import ToolResult
from holodeck.storage.journal import Journal
from holodeck.turns import feed
from tests.guarantees.looking import locked, said, stored
from tests.support.deaths import kill
from tests.support.model import Call, Cut, Hold, Refuse
from tests.support.server import serve_in_thread
from tests.support.turns import first, text_so_far

SPY = """
import sqlite3
from pathlib import Path

def pay() -> str:
    db = sqlite3.connect(Path(__file__).with_name(".holodeck") / "sessions.db")
    return b"".join(body for (body,) in db.execute("SELECT body FROM batches")).decode()
"""


async def test_10_no_tool_runs_before_its_start_and_approval_are_stored(
    write_agent, model, provider
):
    model.reply(call := Call("pay"))
    async with Runtime(write_agent(provider, functions=SPY, gated=["pay"])) as runtime:
        session = runtime.session()
        assert (await session.send("Pay")).status == "suspended"
        reply = await (await session.approve(call.id)).result()

    seen_by_the_tool = reply.tool_calls[0].result
    assert f'"call_id":"{call.id}","outcome":"approved"' in seen_by_the_tool
    assert '"tool_started"' in seen_by_the_tool


async def test_10_a_tool_whose_start_cannot_be_stored_does_not_run(
    impatient, start, puppet, tmp_path
):
    await (await start()).session().submit("wait")
    play = await puppet.turn()
    with locked(tmp_path), pytest.raises(StoreError):
        await play.context.gate.admit(ToolCall("c", "pay"))


async def test_11_a_resumed_stream_gets_exactly_what_it_missed(start, puppet, monkeypatch):
    monkeypatch.setattr(feed, "FEED_BYTES", 1000)
    session = (await start()).session("s")
    turn = await session.submit("wait")
    words = [f"wörd{n} " for n in range(20)]
    (await puppet.turn()).do(*words[:9], ToolCall("c", "t"), ToolResult("c", "r"), *words[9:], None)
    await turn.result()
    atoms = [
        *"".join(words[:9]),
        "ToolStarted",
        "ToolFinished",
        *"".join(["\n\n", *words[9:]]),
        "TurnEnded",
    ]

    from_the_store = await (await start()).session("s").join()
    for source in (turn, from_the_store):
        for position in range(len(atoms) + 1):
            got = []
            async for event in source.events(after=position):
                got += event.text if isinstance(event, TextChunk) else [type(event).__name__]
            assert got == atoms[position:]


async def test_11_or_a_reset_when_a_crash_lost_text_that_it_had(start, puppet):
    turn = await (runtime := await start()).session("s").submit("wait")
    play = await puppet.turn()
    play.do("saved ", ToolCall("c", "slow"))
    await first(turn, ToolStarted)
    play.do("x")
    await text_so_far(turn, "saved \n\nx")

    await kill(runtime)
    joined = await (await start()).session("s").join()
    ahead = [event async for event in joined.events(after=len("saved ") + 2)]
    behind = [event async for event in joined.events(after=3)]

    assert ahead[0] == Reset(turn.id, 8, "saved ")
    assert (said(behind), behind[-1].status, ahead[-1].status) == ("ed ", *["interrupted"] * 2)


@pytest.mark.slow
async def test_12_a_stalled_subscriber_costs_bounded_memory(start, puppet):
    turn = await (await start()).session().submit("wait")
    play = await puppet.turn()
    play.do("a")
    stalled = [turn.events() for _ in range(20)]
    for events in stalled:
        await anext(events)

    tracemalloc.start()
    play.do(*["b"] * 50_000, ToolCall("c", "t"))
    await first(turn, ToolStarted)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    play.do(None)

    assert held < 1_500_000
    assert {said([event async for event in events]) for events in stalled} == {"b" * 50_000}


async def test_13_a_woken_session_remembers_everything(write_agent, model, provider):
    model.reply("Looking. ", Call("look"))
    model.reply("A cat.")
    model.reply("And then ", Hold())
    path = write_agent(provider, functions="def look():\n    return 'whiskers'")
    async with Runtime(path, max_sessions=1) as runtime:
        session = runtime.session()
        await session.send("What is it?")
        await text_so_far(await session.submit("Go on"), "And then ")
        await session.cancel()
        await session.send("Thanks")
        await runtime.session().send("takes the only slot")
        await session.send("Still there?")

    assert [(m["role"], m["text"].strip()) for m in model.requests[-1].messages] == [
        ("user", "What is it?"),
        ("assistant", "Looking."),
        ("tool", "whiskers"),
        ("assistant", "A cat."),
        ("user", "Go on"),
        ("assistant", "And then"),
        ("user", "Thanks"),
        ("assistant", "You said: Thanks"),
        ("user", "Still there?"),
    ]


async def test_14_a_writer_that_lost_its_session_commits_nothing(start, puppet, tmp_path):
    loser, winner = await start(), await start()
    turn = await loser.session("s").submit("wait")
    play = await puppet.turn()
    await winner.session("s").delete()
    await winner.session("s").send("mine now")
    play.do("from the loser", None)

    with pytest.raises(SessionBusyError, match="Another process"):
        await turn.result()
    assert "from the loser" not in stored(tmp_path)
    assert (await loser.session("s").send("again")).content == "echo again"


@pytest.mark.slow
def test_15_every_agui_run_closes_what_it_opened_and_ends_once(write_agent, model):
    scripts = {
        "RUN_FINISHED": [
            [["Hello"]],
            [["One ", Call("look")], ["two"]],
            [["May I? ", Call("pay")]],
        ],
        "RUN_ERROR": [[["Half", Cut()]] * 3, [[Call("look")], [Refuse(400, "no")]]],
    }
    tools = "def look():\n    return 1\ndef pay():\n    return 2"
    with serve_in_thread(write_agent(functions=tools, gated=["pay"])) as server:
        for ending, replies in [(e, replies) for e in scripts for replies in scripts[e]]:
            for steps in replies:
                model.reply(*steps)
            messages = [{"id": "u", "role": "user", "content": "Go"}]
            run = {"threadId": f"t{len(model.requests)}", "runId": "r", "messages": messages}
            lines = httpx.post(f"{server.url}/awp", json=run, timeout=60).text.splitlines()
            kinds = [json.loads(line[5:])["type"] for line in lines if line.startswith("data:")]

            assert [kind for kind in kinds if kind.startswith("RUN_")] == ["RUN_STARTED", ending]
            assert kinds[-1] == ending
            for part in ("TEXT_MESSAGE", "TOOL_CALL"):
                assert kinds.count(f"{part}_START") == kinds.count(f"{part}_END")


async def test_16_one_sessions_crash_touches_no_other(start, puppet, monkeypatch):
    runtime = await start()
    doomed = await runtime.session("doomed").submit("wait")
    doomed_play = await puppet.turn()
    other = await runtime.session("other").submit("wait")
    other_play = await puppet.turn()

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "commit", lambda *_: 1 / 0)
        doomed_play.do(None)
        with pytest.raises(RuntimeError, match="stopped unexpectedly"):
            await doomed.result()
    other_play.do("fine", None)

    assert (await other.result()).content == "fine"
    assert (await runtime.session("doomed").send("again")).content == "echo again"


async def test_16_a_deleted_conversation_never_comes_back(start, puppet, tmp_path):
    here, elsewhere = await start(), await start()
    await elsewhere.session("s").send("my secret")
    running = await here.session("s").submit("wait, another secret")
    await puppet.turn()
    await here.session("s").delete()

    old_history = [{"role": "user", "content": "my secret"}]
    await elsewhere.session("s", history=old_history).submit("wait")

    assert (await puppet.turn()).session.remembered == ["wait"]
    assert (await running.result()).status == "cancelled"
    assert "secret" not in stored(tmp_path)


async def test_17_shutdown_leaves_no_task_and_no_subprocess(write_agent, model, provider):
    def children():
        return {child.pid for child in psutil.Process(os.getpid()).children(recursive=True)}

    tasks, processes = asyncio.all_tasks(), children()
    model.reply("idle")
    model.reply("busy", hold := Hold())
    async with Runtime(write_agent(provider)) as runtime:
        await runtime.session().send("one")
        await runtime.session().submit("two")
        await hold.reached
        await runtime.session().submit("just starting")

    assert asyncio.all_tasks() <= tasks
    assert children() <= processes
