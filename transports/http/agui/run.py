"""A run, and what its client must be told before the turn's own events."""

from dataclasses import dataclass
from typing import Any

from ag_ui import core


@dataclass(slots=True)
class Run:
    input: core.RunAgentInput
    is_early_client: bool = False
    """It throws on the events and outcomes that AG-UI 1.0 added."""
    caught_up: list[core.Message] | None = None
    """What replaces the client's messages."""
    state: dict[str, Any] | None = None
    """What replaces its state."""
