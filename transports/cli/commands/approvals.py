"""`holodeck approvals`: lists and answers the calls that wait for an approver."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Any

import msgspec
from cyclopts import App, Parameter
from rich.text import Text

from holodeck import ApprovalRequest, Caller, HoloDeckError, Reply, Runtime
from holodeck.config import require_credentials
from holodeck.hosting import MAX_PAGE
from transports.cli.commands import flags
from transports.cli.commands.store_commands import (
    DEFAULTS,
    Options,
    iso_time,
    print_json,
    run,
    runtime_for,
)
from transports.cli.terminal import wording
from transports.cli.terminal.asides import asides_to
from transports.cli.terminal.console import err, write
from transports.cli.terminal.reporting import reporting, show_warning
from transports.cli.terminal.signals import SignalError, Signals
from transports.roles import local_caller

approvals = App(name="approvals")
Id = Annotated[str, Parameter(help="The request's id, as `list` shows it.")]
As = Annotated[
    str,
    Parameter(name="--as", help="Who you are. Whoever can open the store is trusted to say so."),
]
Reason = Annotated[str, Parameter(help="Why. The requester can read it.")]


@approvals.command(name="list", sort_key=0)
def list_(*, approver: As, roles: flags.Roles = (), options: Options = DEFAULTS) -> None:
    """List the requests that you may answer, the oldest first."""

    async def work(runtime: Runtime) -> None:
        caller = local_caller(runtime.agent, approver, roles)
        page = await runtime.approvals(caller, limit=MAX_PAGE)
        found = list(page.approvals)
        while page.next:
            page = await runtime.approvals(caller, limit=MAX_PAGE, after=page.next)
            found += page.approvals
        if options.json:
            print_json([_listed(request) for request in found])
        elif found:
            write([line for request in found for line in _shown(request)][1:])
        else:
            has = f"with the role {' or '.join(caller.roles)}" if caller.roles else "with no --role"
            write([Text(wording.exact(f"Nothing waits for {approver}, {has}."))])

    run(work, options)


@approvals.command(sort_key=1)
def approve(
    id: Id,
    /,
    *,
    approver: As,
    roles: flags.Roles = (),
    reason: Reason = "",
    options: Options = DEFAULTS,
) -> int:
    """Let a call run, and wait for the requester's turn to end."""
    return _answer(id, approver, roles, reason, options, approve=True)


@approvals.command(sort_key=2)
def deny(
    id: Id,
    /,
    *,
    approver: As,
    roles: flags.Roles = (),
    reason: Reason = "",
    options: Options = DEFAULTS,
) -> int:
    """Refuse a call, and wait for the requester's turn to end."""
    return _answer(id, approver, roles, reason, options, approve=False)


def _answer(
    id: str, approver: str, roles: Sequence[str], reason: str, options: Options, *, approve: bool
) -> int:
    replies: list[Reply] = []

    async def decide(runtime: Runtime, caller: Caller) -> None:
        signals = Signals(attended=False)
        async with runtime:
            with signals.stoppable():
                # The turn may run here, and must not fail for a key or a tool that is missing.
                with _without_prints():
                    await runtime.start_backend()
                    await runtime.decide(id, caller, approve, reason)
                _confirm("approved" if approve else "denied", options)
                with _without_prints():
                    await runtime.drain(math.inf)

    with reporting(debug=options.debug):
        runtime = runtime_for(options, replies.append)
        require_credentials(runtime.agent)
        try:
            asyncio.run(decide(runtime, local_caller(runtime.agent, approver, roles)))
        except SignalError as stop:
            show_warning("Stopped early. An answer that was confirmed above is stored.")
            return stop.exit_code
        if failure := next((reply.failure for reply in replies if reply.failure), None):
            # The failure's own message may quote the conversation.
            raise HoloDeckError(
                f"The answer is stored, but the requester's turn then failed ({failure.code})."
            )
    return 0


def _without_prints() -> AbstractContextManager[None]:
    """What a tool prints is the requester's. Warnings and errors still show."""
    return asides_to(lambda line: err.print(line, soft_wrap=True), quiet=True)


def _confirm(outcome: str, options: Options) -> None:
    if options.json:
        print_json({"outcome": outcome})
    else:
        write([Text(f"{outcome.capitalize()}.")])


def _shown(request: ApprovalRequest) -> Iterator[Text]:
    asked = f" for {wording.exact(request.owner)}, asked {wording.moment(request.created_at)}"
    expiry = f", expires {wording.moment(request.expires_at)}" if request.expires_at else ""
    yield Text()
    yield Text.assemble((wording.exact(wording.named(request)), "bold cyan"), asked, expiry)
    yield from wording.to_approve(request)
    yield Text.assemble(("ID: ", "dim"), request.id)


def _listed(request: ApprovalRequest) -> dict[str, Any]:
    return msgspec.structs.asdict(request) | {
        "created_at": iso_time(request.created_at),
        "expires_at": request.expires_at and iso_time(request.expires_at),
    }
