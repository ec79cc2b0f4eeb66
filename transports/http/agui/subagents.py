"""Translates what child agents do into AG-UI's subagent events.

A child's run is named by the calls that lead to it, so it keeps its id across an approval.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from ag_ui import core

from holodeck import ChildEvent, Reset, TextChunk, ToolFinished, ToolStarted, TurnEnded
from transports.failures import client_message, reported
from transports.teams import Below, Children


class Subagents:
    """Closes whatever it opens, even if it never hears of a child's end."""

    def __init__(self) -> None:
        self._children = Children()
        self._open: dict[str, str | None] = {}
        """The runs, each with the id of its open message."""

    def events(self, outer: ChildEvent) -> Iterator[core.BaseEvent]:
        for below in self._children.news(outer):
            yield from self._start(below)
            yield from self._translate("/".join(below.path), below)

    def abandon(self, below: str = "") -> Iterator[core.BaseEvent]:
        """End the runs that a call had started, or else all."""
        for run in [each for each in reversed(self._open) if f"{each}/".startswith(below)]:
            yield from self._end_message(run)
            del self._open[run]
            yield core.SubagentErrorEvent(subagent_run_id=run, message="It was stopped.")

    def _start(self, below: Below) -> Iterator[core.BaseEvent]:
        run, parent = "/".join(below.path), "/".join(below.path[:-1])
        if run not in self._open:
            self._open[run] = None
            yield core.SubagentStartedEvent(
                subagent_run_id=run,
                name=below.agent,
                parent_subagent_run_id=parent if parent in self._open else None,
                parent_tool_call_id=run,
            )

    def _translate(self, run: str, below: Below) -> Iterator[core.BaseEvent]:
        own: dict[str, Any] = {"subagent_run_id": run}
        match event := below.event:
            case TextChunk(is_break=False):
                if not (message := self._open[run]):
                    message = self._open[run] = f"{event.turn_id}-{event.seq}"
                    yield core.TextMessageStartEvent(
                        message_id=message, role="assistant", name=below.agent, **own
                    )
                yield core.TextMessageContentEvent(message_id=message, delta=event.text, **own)
            case ToolStarted(resumed=False):
                yield from self._end_message(run)
                own["tool_call_id"] = f"{run}/{event.call_id}"
                yield core.ToolCallStartEvent(tool_call_name=event.name, **own)
                arguments = msgspec.json.encode(event.arguments).decode()
                yield core.ToolCallArgsEvent(delta=arguments, **own)
                yield core.ToolCallEndEvent(**own)
            case ToolFinished():
                call = own["tool_call_id"] = f"{run}/{event.call_id}"
                yield from self.abandon(f"{call}/")
                yield core.ToolCallResultEvent(
                    message_id=f"{call}-result", content=event.result, role="tool", **own
                )
            case Reset():  # Text cannot be taken back, so the next try is a message of its own.
                yield from self._end_message(run)
            case TurnEnded():
                yield from self._end_message(run)
                del self._open[run]
                yield from self.abandon(f"{run}/")
                yield _ending(run, event)

    def _end_message(self, run: str) -> Iterator[core.BaseEvent]:
        if message := self._open[run]:
            self._open[run] = None
            yield core.TextMessageEndEvent(message_id=message, subagent_run_id=run)


def _ending(run: str, ended: TurnEnded) -> core.BaseEvent:
    if ended.status == "completed":
        return core.SubagentFinishedEvent(subagent_run_id=run)
    if ended.status == "suspended":
        outcome = core.SubagentFinishedSuspendedOutcome()
        return core.SubagentFinishedEvent(subagent_run_id=run, outcome=outcome)
    reason = f"Its turn was {ended.status}."
    if ended.failure:
        reason = client_message(reported(ended.failure.exception()))
    return core.SubagentErrorEvent(subagent_run_id=run, message=reason)
