"""`session.resume()`, and a request that is repeated after a failure."""

import asyncio

import pytest

from holodeck import NotFoundError, NotResumableError, Runtime, TurnEnded
from holodeck.backends import BackendError
from tests.support.deaths import kill
from tests.support.model import Call, Cut, Hold, Refuse
from tests.support.turns import first
from tests.support.waiting import until
from tests.teams.conftest import team as team
from tests.teams.scripts import agent, ask, calls, note, pay

AWAY = Refuse(503, "Overloaded")
INTERRUPT = {"recovery": "interrupt"}


def fails(script, *, at=2, times=1, refusal=AWAY):
    """The script, except that so many requests are refused from the one with that number on."""
    asked = []

    def failing(request):
        asked.append(request)
        return [refusal] if at <= len(asked) < at + times else script(request)

    return failing


async def failed(session, **options):
    turn = await session.submit("Go", **options)
    with pytest.raises(BackendError):
        await turn.result()
    return turn


async def test_a_failed_run_goes_on_after_a_restart_and_repeats_no_call(team, provider):
    path = team.add("desk", fails(calls(note("a"))), on=provider)
    async with Runtime(path) as runtime:
        turn = await failed(runtime.session("s"))
    async with Runtime(path) as runtime:
        again = await (session := runtime.session("s")).resume()
        reply, run = await again.result(), await session.run(turn.id)
        history = await session.history()

    assert (reply.content, reply.run_id, team.effects()) == ("(did a)", turn.id, ["a"])
    assert (run.status, run.turn_ids) == ("completed", [turn.id, again.id])
    assert [call.name for call in run.reply.tool_calls] == ["note"]
    assert [each["content"] for each in history] == ["Go", "(did a)"]


async def test_it_keeps_its_context(team, provider, model):
    model.reply(Call(*note("a")))
    model.reply(AWAY)
    async with Runtime(team.add("desk", on=provider)) as runtime:
        await failed(session := runtime.session(), context="It is Tuesday.")
        await (await session.resume()).result()

    assert "".join(model.requests[-1].texts("user")).count("Tuesday") == 1


@pytest.mark.parametrize("refusal", [AWAY, Refuse(401, "Bad key")], ids=["away", "refused"])
async def test_a_run_that_failed_at_its_first_request_is_asked_once_more(team, provider, refusal):
    path = team.add("desk", fails(calls(note("a")), at=1, refusal=refusal), on=provider)
    async with Runtime(path) as runtime:
        await failed(session := runtime.session())
        assert (await (await session.resume()).result()).content == "(did a)"
        await session.send("Thanks")

    assert team.requests("desk")[1].texts("user") == ["Go"]
    assert team.requests("desk")[3].texts("user") == ["Go", "Thanks"]


async def test_text_that_a_failure_cut_off_is_not_said_twice(write_agent, provider, model):
    model.reply("It has sh", Cut())
    model.reply("It has shipped.")
    async with Runtime(write_agent(provider, execution=INTERRUPT)) as runtime:
        await failed(session := runtime.session())
        await (await session.resume()).result()

        assert (await session.run()).reply.content == "It has shipped."
        assert (await session.history())[-1]["content"] == "It has shipped."
    assert not model.requests[-1].texts("assistant")


async def test_a_call_of_unknown_outcome_is_not_run_again(write_agent, provider, model, tmp_path):
    hanging = """
    import asyncio, pathlib
    async def pay() -> str:
        with pathlib.Path(__file__).with_name("ledger").open("a") as ledger:
            ledger.write("x")
        await asyncio.Future()
    """
    path = write_agent(provider, functions=hanging, execution=INTERRUPT)
    model.reply(Call("pay"))
    model.reply(Call("pay"))
    async with Runtime(path) as runtime:
        await runtime.session("s").submit("Go")
        await until((tmp_path / "ledger").exists)
        await kill(runtime)
    async with Runtime(path) as runtime:
        assert (await runtime.session("s").run()).status == "interrupted"
        reply = await (await runtime.session("s").resume()).result()

    assert "unknown" in model.requests[1].texts("tool")[0]
    assert [request.needs for request in reply.pending] == ["approval"]
    assert (tmp_path / "ledger").read_text() == "x"


async def test_an_approved_call_is_not_asked_for_or_run_again(team, provider):
    async with Runtime(team.add("desk", fails(calls(pay("a"))), on=provider)) as runtime:
        asked = await (session := runtime.session()).send("Go")
        with pytest.raises(BackendError):
            await (await session.approve(asked.pending[0].call_id)).result()
        reply = await (await session.resume()).result()

    assert (reply.content, reply.run_id, team.effects()) == ("(did a)", asked.run_id, ["a"])


async def test_a_delegate_that_has_answered_is_not_asked_again(team, provider):
    team.add("billing", calls(note("a")))
    path = team.add("desk", fails(calls(ask("billing"))), tools=[agent("billing")], on=provider)
    async with Runtime(path) as runtime:
        await failed(session := runtime.session())
        reply = await (await session.resume()).result()

    assert (reply.content, team.effects()) == ("((did a))", ["a"])
    assert len(team.requests("billing")) == 2


async def test_the_agent_that_was_handed_the_run_goes_on_with_it(team):
    team.add("sales", fails(lambda request: ["Sales here."], at=1))
    path = team.add("desk", calls(("sales", {})), tools=[agent("sales", handoff=True)])
    async with Runtime(path) as runtime:
        await failed(session := runtime.session())
        reply = await (await session.resume()).result()

    assert (reply.content, reply.agent, len(team.requests("desk"))) == ("Sales here.", "sales", 1)


async def test_only_the_latest_run_can_be_resumed_and_only_if_it_failed(write_agent, model):
    async with Runtime(write_agent()) as runtime:
        with pytest.raises(NotFoundError):
            await (session := runtime.session()).resume()
        model.reply(AWAY)
        turn = await failed(session, request_id="r")
        await session.send("Never mind")
        for run_id in (turn.run_id, None):
            with pytest.raises(NotResumableError):
                await session.resume(run_id)
        assert (await failed(session, request_id="r")).id == turn.id

        model.reply(hold := Hold())
        running = await session.submit("Slow")
        await hold.reached
        with pytest.raises(NotResumableError, match="running"):
            await session.resume()
        await running.cancel()
        with pytest.raises(NotResumableError, match="cancelled"):
            await session.resume()

    assert len(model.requests) == 3


@pytest.mark.parametrize("state", ["failed", "running"])
async def test_an_imported_run_is_not_carried_on(write_agent, model, tmp_path, state):
    model.reply(hold := Hold()) if state == "running" else model.reply(AWAY)
    async with Runtime(write_agent()) as runtime:
        turn = await runtime.session("s").submit("Go", request_id="r")
        await (hold.reached if state == "running" else first(turn, TurnEnded))
        await runtime.export_sessions(tmp_path / "backup")
    async with Runtime(write_agent(), store=tmp_path / "other.db") as runtime:
        await runtime.import_sessions(tmp_path / "backup")
        with pytest.raises(NotResumableError, match="imported"):
            await (session := runtime.session("s")).resume()
        assert (await session.submit("Go", request_id="r")).id == turn.id
        assert len(model.requests) == 1

        model.reply(AWAY)
        await failed(session)
        assert (await (await session.resume()).result()).status == "completed"


async def test_a_repeated_request_carries_its_run_on_until_it_succeeds(team, provider):
    async with Runtime(team.add("desk", fails(calls(note("a")), times=2), on=provider)) as runtime:
        turn = await failed(session := runtime.session(), request_id="r")
        await failed(session, request_id="r")
        repeats = await asyncio.gather(*(session.submit("Go", request_id="r") for _ in range(3)))
        replies = [await each.result() for each in repeats]
        replies.append(await (await session.submit("Go", request_id="r")).result())

    assert {(reply.content, reply.run_id) for reply in replies} == {("(did a)", turn.run_id)}
    assert (team.effects(), len(team.requests("desk"))) == (["a"], 4)


async def test_a_repeat_after_a_failure_that_is_not_retriable_runs_nothing(write_agent, model):
    model.reply(Refuse(401, "Bad key"))
    async with Runtime(write_agent()) as runtime:
        turn = await failed(session := runtime.session(), request_id="r")

        assert (await failed(session, request_id="r")).id == turn.id
    assert len(model.requests) == 1
