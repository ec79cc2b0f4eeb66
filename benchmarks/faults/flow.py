"""The workflow under test: three branches, with steps, retries, an agent and each kind of wait."""

import asyncio
import time
from pathlib import Path

import holodeck

LEDGER = Path(__file__).with_name("ledger")


def write(ticket: str, step: str, context: holodeck.ToolContext) -> str:
    with LEDGER.open("a") as ledger:
        ledger.write(f"{ticket} {step} {context.idempotency_key}\n")
    time.sleep(0.1)
    return "done"


def flaky(ticket: str, context: holodeck.ToolContext) -> str:
    is_first = f"{ticket} flaky " not in LEDGER.read_text()
    write(ticket, "flaky", context)
    if is_first:
        raise holodeck.ToolError("Try again.")
    return "done"


async def order(flow: holodeck.Workflow, given: dict[str, str]) -> dict[str, object]:
    ticket, result = given["ticket"], {}

    async def once(step):
        try:
            result[step] = await flow.step(write, ticket, step)
        except holodeck.OutcomeUnknown:
            result[step] = "unknown"

    async def pack():
        await once("pack")
        await flow.sleep(0.3)
        await once("ship")

    async def check():
        result["flaky"] = await flow.step(flaky, ticket, retries=2, rerun=True)
        result["clerk"] = await flow.call("clerk", {"message": ticket})

    async def pay():
        if await flow.approval("pay", given):
            await once("pay")
        result["event"] = await flow.wait_for("confirmed", timeout=3600)

    await asyncio.gather(pack(), check(), pay())
    return result
