"""The tool gate's decision: run, deny or suspend, and the events that must be stored first."""

from collections.abc import Sequence

from holodeck.journal.records import TurnEvent
from holodeck.journal.turn_log import TurnLog
from holodeck.messages.events import ToolFinished, ToolStarted, ToolSuspended
from holodeck.messages.exchange import NOBODY_TO_ASK, Verdict
from holodeck.messages.values import Need, ToolCall

TURN_OVER = Verdict("deny", "Denied: the turn has ended.")
_REPEATED = Verdict("deny", "Denied: a call with this id has already been made.")
_ALTERED = Verdict("deny", "Denied: this is not the call that was approved.")


def decide(
    log: TurnLog,
    call: ToolCall,
    needs: Need | None,
    *,
    approved: Sequence[ToolCall],
    attended: bool,
) -> tuple[Verdict, list[TurnEvent]]:
    if known := log.calls.get(call.id):
        return Verdict("suspend") if known.status == "pending" else _REPEATED, []
    shown = next((other for other in approved if other.id == call.id), None)
    started = ToolStarted(log.id, 0, call.id, call.name, call.arguments, resumed=bool(shown))
    if shown:
        verdict = Verdict("run") if call == shown else _ALTERED
    elif needs is None:
        verdict = Verdict("run")
    elif attended or needs == "client":
        suspended = ToolSuspended(log.id, 0, call.id, call.name, call.arguments, needs)
        return Verdict("suspend"), [suspended]
    else:
        verdict = Verdict("deny", NOBODY_TO_ASK)
    if verdict.action == "run":
        return verdict, [started]
    return verdict, [started, ToolFinished(log.id, 0, call.id, call.name, verdict.reason, True)]
