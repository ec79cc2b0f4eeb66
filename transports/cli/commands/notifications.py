"""`holodeck notifications`: shows, resends and drops the notifications that have not arrived."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec
from cyclopts import App, Parameter
from rich.text import Text

from holodeck import InvalidRequestError, Notification, Runtime
from transports.cli.commands.store_commands import DEFAULTS, Options, iso_time, print_json, run
from transports.cli.terminal import wording
from transports.cli.terminal.console import write

notifications = App(name="notifications")
Ids = Annotated[str, Parameter(help="Ids, as `list` shows them.")]
_STYLES = {"pending": "dim", "retrying": "yellow", "failed": "bold red", "delivered": "green"}


@notifications.command(name="list", sort_key=0)
def list_(*, options: Options = DEFAULTS) -> None:
    """List the notifications that have not arrived, the oldest first."""

    async def work(runtime: Runtime) -> None:
        _show(await runtime.notifications(), "No notification is waiting or has failed.", options)

    run(work, options)


@notifications.command(sort_key=1)
def retry(*ids: Ids, options: Options = DEFAULTS) -> int:
    """Send these notifications now, or else all that have failed."""
    outcomes: list[Notification] = []

    async def work(runtime: Runtime) -> None:
        outcomes.extend(await runtime.retry_notifications(ids or None))
        _show(outcomes, "No notification has failed.", options)

    run(work, options)
    return int(any(outcome.status != "delivered" for outcome in outcomes))


@notifications.command(sort_key=2)
def discard(
    *ids: Ids,
    failed: Annotated[bool, Parameter(help="All that have failed at least once.")] = False,
    options: Options = DEFAULTS,
) -> None:
    """Drop notifications without sending them."""

    async def work(runtime: Runtime) -> None:
        if bool(ids) == failed:
            raise InvalidRequestError("Give either the ids to discard or --failed.")
        count = await runtime.discard_notifications(ids or None)
        if options.json:
            print_json({"discarded": count})
        else:
            write([Text(f"Discarded {wording.count(count, 'notification')}.")])

    run(work, options)


def _show(found: Sequence[Notification], if_none: str, options: Options) -> None:
    if options.json:
        print_json([_listed(each) for each in found])
    else:
        write([line for each in found for line in _shown(each)] or [Text(if_none)])


def _shown(notification: Notification) -> Iterator[Text]:
    status, attempts = notification.status, notification.attempts
    to = f" to {notification.receiver}" if notification.receiver else ""
    about = f"{notification.type} for {notification.owner}{to}"
    when = wording.moment(notification.created_at)
    yield Text.assemble(
        f"{notification.id}  ", (status, _STYLES[status]), f"  {wording.exact(about)}, {when}"
    )
    if notification.error:
        tried = f" Tried {wording.count(attempts, 'time')}." if attempts else ""
        due = notification.next_attempt_at
        again = f" Next: {wording.moment(due)}." if due and status == "retrying" else ""
        yield Text(f"  {wording.exact(notification.error)}{tried}{again}", "dim")


def _listed(notification: Notification) -> dict[str, Any]:
    due = notification.next_attempt_at
    return msgspec.structs.asdict(notification) | {
        "created_at": iso_time(notification.created_at),
        "next_attempt_at": due and iso_time(due),
    }
