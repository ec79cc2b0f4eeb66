"""The records that cut an attempt short or end a turn. They are numbered when they are stored."""

from holodeck.journal.records import CallFinished, CallStarted, ModelReplied, Published, TurnClosed
from holodeck.journal.turn_log import NOT_RUN, OUTCOME_UNKNOWN, TurnLog
from holodeck.messages.errors import NotReadyError
from holodeck.messages.values import Ending, Failure

INTERRUPTION = Failure.of(NotReadyError("The runtime stopped before this turn could end."))
STOPPED = "The agent stopped part of the way, where it needed an approval that it did not get."


def closing(log: TurnLog, ending: TurnClosed) -> list[Published]:
    """The ending, after a result for each call that cannot outlast it.

    A suspended turn keeps its pending calls, and an interrupted one its questions to a person. A
    call that an earlier turn suspended on goes on waiting in any case.
    """
    unanswered = [
        CallFinished(
            log.id, 0, call.call_id, call.name, STOPPED if call.child else NOT_RUN, is_error=True
        )
        for call in log.pending()
        if not (
            call.resumed
            or ending.status == "suspended"
            or (ending.status == "interrupted" and call.needs != "client")
        )
    ]
    return [*map(unknown, log.running()), *unanswered, ending]


def interruption(log: TurnLog, failure: Failure = INTERRUPTION) -> list[Published]:
    """Closes a turn whose process is gone."""
    return closing(log, as_recorded(log, "interrupted", failure))


def as_recorded(log: TurnLog, status: Ending, failure: Failure | None = None) -> TurnClosed:
    """An ending with what the journal knows of the turn's spend."""
    models = (each.model for each in reversed(log.records) if isinstance(each, ModelReplied))
    tokens = log.spent.tokens_used
    cost = log.spent.cost_usd if tokens.total_tokens else None
    return TurnClosed(log.id, 0, status, tokens, 0, failure, None, cost, next(models, None))


def unknown(call: CallStarted) -> CallFinished:
    """The result of a call that was cut off while it ran."""
    return CallFinished(
        call.turn_id, 0, call.call_id, call.name, OUTCOME_UNKNOWN, True, outcome_unknown=True
    )
