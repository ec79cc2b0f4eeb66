"""Calls that wait for a person or a client, through the embedding API on both backends."""

import asyncio

import pytest

from holodeck import (
    Approval,
    ClientResult,
    ClientTool,
    InvalidRequestError,
    NotFoundError,
    Runtime,
)
from tests.support.model import Call
from tests.support.waiting import until

TOOLS = """
from pathlib import Path

def pay(amount: int):
    with Path(__file__).with_name("paid").open("a") as ledger:
        ledger.write(f"{amount} ")
    return f"paid {amount}"

def balance():
    return "plenty"
"""
COLOUR = ClientTool("pick_colour", "Asks the user", {"type": "object", "properties": {}})


@pytest.fixture
def path(write_agent, provider):
    return write_agent(provider, functions=TOOLS, gated=["pay"])


@pytest.fixture
def paid(tmp_path):
    (ledger := tmp_path / "paid").touch()
    return lambda: sorted(ledger.read_text().split())


async def test_a_wait_holds_no_slot_outlives_a_restart_and_runs_once(path, model, paid):
    model.reply("I will pay. ", call := Call("pay", {"amount": 5}))
    async with Runtime(path) as runtime:
        reply = await runtime.session("s").send("Pay")
        await until(lambda: runtime.stats().idle == runtime.stats().busy == 0)
    (pending,) = reply.pending
    assert (reply.status, pending.name, pending.arguments) == ("suspended", "pay", {"amount": 5})
    assert (paid(), len(model.requests)) == ([], 1)

    async with Runtime(path) as runtime:
        session = runtime.session("s")
        assert (await session.transcript()).pending == [pending]
        turns = await asyncio.gather(*(session.approve(call.id) for _ in range(3)))
        await turns[0].result()
        turns.append(await session.approve(call.id, False))
        replies = {(await turn.result()).content for turn in turns}
        assert (await session.transcript()).pending == []
        await session.send("Thanks")

    assert (replies, paid()) == ({"The tool said: paid 5"}, ["5"])
    roles = [message["role"] for message in model.requests[-1].messages]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


async def test_a_denial_is_the_tools_result(path, model, paid):
    model.reply(call := Call("pay", {"amount": 5}))
    async with Runtime(path) as runtime:
        session = runtime.session()
        await session.send("Pay")
        reply = await (await session.approve(call.id, False)).result()

    assert reply.content.startswith("The tool said: Denied")
    assert paid() == []


async def test_a_new_message_denies_what_is_pending(path, model, paid):
    model.reply(call := Call("pay", {"amount": 5}))
    async with Runtime(path) as runtime:
        session = runtime.session()
        await session.send("Pay")
        assert (await session.send("Never mind")).content == "You said: Never mind"
        with pytest.raises(NotFoundError):
            await session.approve(call.id)

    assert model.requests[-1].texts("tool")[0].startswith("Denied")
    assert paid() == []


async def test_with_nobody_to_ask_the_answer_is_no(path, model, paid):
    model.reply(Call("pay", {"amount": 5}))
    async with Runtime(path) as runtime:
        reply = await runtime.session(attended=False).send("Pay")

    assert (reply.status, paid()) == ("completed", [])
    assert "nobody to ask" in reply.content


async def test_of_two_gated_calls_neither_runs_unapproved_and_neither_is_lost(path, model, paid):
    one, two = Call("pay", {"amount": 1}), Call("pay", {"amount": 2})
    model.reply(one, free := Call("balance"), two)
    async with Runtime(path) as runtime:
        session = runtime.session()
        asked = await session.send("Pay both")
        half = await (await session.approve(two.id)).result()
        assert {call.call_id for call in asked.pending} == {one.id, two.id}
        assert [call.call_id for call in half.pending] == [one.id]
        await (await session.approve(one.id, False)).result()

    results = {m["call_id"]: m["text"] for m in model.requests[-1].messages if m["role"] == "tool"}
    assert (results[two.id], results[free.id]) == ("paid 2", "plenty")
    assert results[one.id].startswith("Denied")
    assert (paid(), len(model.requests)) == (["2"], 2)


async def test_a_fork_does_not_run_an_approved_call_again(path, model, paid):
    model.reply(call := Call("pay", {"amount": 5}))
    async with Runtime(path) as runtime:
        session = runtime.session()
        asked = await session.send("Pay")
        for _ in range(2):
            turn = await session.submit(answers=[Approval(call.id, True)], parent=asked.turn_id)
            await turn.result()

    assert paid() == ["5"]


async def test_a_clients_result_continues_the_run(path, model):
    model.reply(call := Call("pick_colour"))
    async with Runtime(path) as runtime:
        session = runtime.session()
        asked = await (await session.submit("Paint", client_tools=[COLOUR])).result()
        with pytest.raises(InvalidRequestError, match="waits for a result"):
            await session.approve(call.id)
        turn = await session.submit(answers=[ClientResult(call.id, "teal")], client_tools=[COLOUR])
        reply = await turn.result()

    assert "pick_colour" in model.requests[0].tools
    assert [call.needs for call in asked.pending] == ["client"]
    assert (reply.content, len(model.requests)) == ("The tool said: teal", 2)


async def test_a_clients_result_cannot_stand_for_an_approval(path, model, paid):
    model.reply(call := Call("pay", {"amount": 5}))
    async with Runtime(path) as runtime:
        session = runtime.session()
        await session.send("Pay")
        with pytest.raises(InvalidRequestError, match="waits for an approval"):
            await session.submit(answers=[ClientResult(call.id, "paid, honestly")])

    assert paid() == []
