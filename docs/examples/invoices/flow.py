"""An invoice's way from its text to its payment. A file stands in for the mail and the bank."""

from dataclasses import dataclass
from pathlib import Path

import holodeck

ACTIONS = Path(__file__).with_name("actions.md")
THREE_DAYS = 3 * 86400


@dataclass
class Invoice:
    number: str
    text: str


@dataclass
class Receipt:
    paid: bool
    note: str


async def invoice(flow: holodeck.Workflow, given: Invoice) -> Receipt:
    fields = await flow.call("extract", {"message": given.text}, files=flow.files, retries=2)
    await flow.step(check, fields["total"])

    if fields["total"] > 1000:
        verdict = await flow.approval("payment", fields, approvers=["finance"])
        if not verdict:
            return Receipt(False, f"The payment was {verdict.outcome}. {verdict.reason}".strip())

    await flow.step(ask_supplier, given.number, flow.address("confirmed"), rerun=True)
    try:
        confirmation = await flow.wait_for("confirmed", timeout=THREE_DAYS)
    except TimeoutError:
        return Receipt(False, "The supplier did not confirm in time.")

    try:
        return await flow.step(pay, given.number, fields["total"], confirmation["reference"])
    except holodeck.OutcomeUnknown:
        return Receipt(False, "The payment was cut off. Ask the bank whether it was made.")


def check(total: float) -> None:
    if total <= 0:
        raise ValueError(f"An invoice cannot come to {total}.")


def ask_supplier(number: str, address: str) -> None:
    _note(f"Please confirm {number} at {address}")


def pay(number: str, total: float, reference: str, context: holodeck.ToolContext) -> Receipt:
    # A real bank takes the key, and pays once however often it is asked. Then say rerun=True.
    _note(f"Paid ${total:,.2f} for {number} ({reference}), key {context.idempotency_key}")
    return Receipt(True, reference)


def _note(line: str) -> None:
    with ACTIONS.open("a", encoding="utf-8") as actions:
        actions.write(f"- {line}\n")
