"""A run, and what its client must be told before the turn's own events."""

from dataclasses import dataclass
from typing import Any

from ag_ui import core
from blacksheep import Request


@dataclass(slots=True)
class Run:
    input: core.RunAgentInput
    is_early_client: bool = False
    """It throws on the events and outcomes that AG-UI 1.0 added."""
    caught_up: list[core.Message] | None = None
    """What replaces the client's messages."""
    state: dict[str, Any] | None = None
    """What replaces its state."""


def is_early_client(request: Request, run: core.RunAgentInput) -> bool:
    """Whether this may be the JavaScript client before 1.0, which names no version.

    Nor do programs that write their own requests, and those keep all of 1.0. That client is told
    from most of them by its `forwardedProps`, and by the headers that `fetch` adds.
    """
    by_fetch = any(map(request.get_first_header, (b"sec-fetch-mode", b"origin")))
    return by_fetch and not run.protocol_version and run.forwarded_props is not None
