"""What a request asks for holds for its whole run, and for no other."""

import pytest

from holodeck import ClientResult, ClientTool, Runtime
from tests.runs.desk import LEADS, answer, decide, obey, speaker

PICK = ClientTool("pick", "Asks the user", {"type": "object"})
SCHEMA = {
    "type": "object",
    "properties": {"done": {"type": "boolean"}},
    "required": ["done"],
    "additionalProperties": False,
}
OPTIONS = {"context": "The basket has a kayak.", "client_tools": [PICK]}


def has_options(request):
    return "kayak" in str(request.body), "pick" in request.tools


@pytest.mark.parametrize("shape", ["alone", "delegating"])
async def test_they_outlast_the_owners_approval_and_a_restart(desk, model):
    path = desk.write("required")
    async with Runtime(path) as runtime:
        turn = await runtime.session("chat").submit("pay:a", response_format=SCHEMA, **OPTIONS)
        [request] = (await turn.result()).pending

    model.otherwise = lambda asked: ['{"done": true}'] if speaker(asked) == "desk" else obey(asked)
    async with Runtime(path) as runtime:
        reply = await answer(runtime.session("chat"), request)
        going_on = model.requests[-1]
        after = await runtime.session("chat").send("Thanks")

    assert (reply.parsed, has_options(going_on)) == ({"done": True}, (True, True))
    assert (after.parsed, "pick" in model.requests[-1].tools) == (None, False)


@pytest.mark.parametrize(("shape", "provider"), [("alone", "openai")])
async def test_a_late_turn_has_its_own_runs_and_those_between_do_not(desk, model):
    async with Runtime(desk.write(LEADS)) as runtime:
        session = runtime.session(owner="ann")
        await (await session.submit("pay:a", **OPTIONS)).result()
        await session.send("Thanks")
        await decide(runtime, session, "a")

    assert [*map(has_options, model.requests)] == [(True, True), (False, False), (True, True)]


@pytest.mark.parametrize("shape", ["alone"])
async def test_a_clients_tool_can_be_called_after_an_approval(desk):
    async with Runtime(desk.write("required")) as runtime:
        session = runtime.session()
        turn = await session.submit("pay:a > pick:b", client_tools=[PICK])
        [picking] = (await answer(session, (await turn.result()).pending[0])).pending
        turn = await session.submit(answers=[ClientResult(picking.call_id, "teal")])
        reply = await turn.result()

    assert reply.content == "[paid a as default + teal]"
