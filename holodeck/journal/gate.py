"""The tool gate's decision: run, deny or suspend, and the records that must be stored first."""

from collections.abc import Collection

from holodeck.config.tools import ApprovalRule
from holodeck.journal import endings
from holodeck.journal.conversation import Conversation
from holodeck.journal.model_view import approved_calls
from holodeck.journal.records import CallFinished, CallRecord, CallStarted, CallSuspended
from holodeck.journal.turn_log import OUTCOME_UNKNOWN, TurnLog
from holodeck.messages.exchange import NOBODY_TO_ASK, Verdict
from holodeck.messages.values import MAX_NESTING, Need, ToolCall, nests_too_deeply

RUN, SUSPEND = Verdict("run"), Verdict("suspend")
TURN_OVER = Verdict("deny", "Denied: the turn has ended.")
_REPEATED = Verdict("deny", "Denied: a call with this id has already been made.")
_ALTERED = Verdict("deny", "Denied: this is not the call that was approved.")
_TOO_DEEP = Verdict("deny", f"Denied: the arguments are nested more than {MAX_NESTING} deep.")


def decide(
    conversation: Conversation,
    log: TurnLog,
    call: ToolCall,
    needs: Need | None,
    *,
    rerun: bool = False,
    rejoins: bool = False,
    admitted: Collection[str] = (),
    rule: ApprovalRule | None = None,
    now: float = 0.0,
) -> tuple[Verdict, list[CallRecord]]:
    """`admitted` holds the ids of the calls that the present attempt has brought here before.

    A call that `rejoins` is safe to run again, but a second call like it is a second effect.
    """
    if call.id in log.calls:
        return _decide_again(log, call, rerun=rerun, admitted=admitted)
    approved = None
    if log.accepted.answers:
        approved = next((c for c in approved_calls(conversation, log) if c.id == call.id), None)
    if not approved and (call.id in conversation.suspended or conversation.call_ids.get(call.id)):
        return _REPEATED, []  # An answer to the earlier request must not pass for one to this.
    if nests_too_deeply(call.arguments):
        call, verdict = ToolCall(call.id, call.name), _TOO_DEEP
    elif (
        approved and call.id in conversation.taken_up_in and not _is_parked(conversation, log, call)
    ):
        verdict = _REPEATED  # One approval is one run, whatever is forked from it.
    elif approved:
        verdict = RUN if call == approved else _ALTERED
    elif not (needs or ((rejoins or not rerun) and _may_repeat_an_effect(conversation, log, call))):
        verdict = RUN
    elif log.accepted.attended or needs == "client":
        terms = rule or ApprovalRule()
        suspended = CallSuspended(
            log.id,
            0,
            call.id,
            call.name,
            call.arguments,
            needs or "approval",
            approvers=(*terms.approvers,),
            expires_at=now + terms.expires_after if terms.expires_after else None,
            at=now,
        )
        return SUSPEND, [suspended]
    else:
        verdict = Verdict("deny", NOBODY_TO_ASK)
    started = CallStarted(log.id, 0, call.id, call.name, call.arguments, bool(approved), rerun)
    if verdict.action == "run":
        return verdict, [started]
    return verdict, [started, CallFinished(log.id, 0, call.id, call.name, verdict.reason, True)]


def _decide_again(
    log: TurnLog, call: ToolCall, *, rerun: bool, admitted: Collection[str]
) -> tuple[Verdict, list[CallRecord]]:
    if log.calls[call.id].status == "pending":
        return SUSPEND, []
    cut = next((each for each in log.running() if each.call_id == call.id), None)
    if not cut or call.id in admitted or (cut.name, cut.arguments) != (call.name, call.arguments):
        return _REPEATED, []
    if rerun and cut.rerun:
        return RUN, []
    return Verdict("deny", OUTCOME_UNKNOWN), [endings.unknown(cut)]


def _is_parked(conversation: Conversation, log: TurnLog, call: ToolCall) -> bool:
    """A call to an agent goes on as often as that agent needs approval."""
    waiting = conversation.waiting_calls(log.id)
    return any(each.call_id == call.id and each.needs == "agent" for each, _ in waiting)


def _may_repeat_an_effect(conversation: Conversation, log: TurnLog, call: ToolCall) -> bool:
    """Whether the same call has had an unknown outcome since the user last spoke.

    With recovery on, nobody may be watching as the model tries it again.
    """
    for turn in conversation.ancestry(log.id) if log.accepted.resumable else ():
        if any(
            past.outcome_unknown and (past.name, past.arguments) == (call.name, call.arguments)
            for past in turn.calls.values()
        ):
            return True
        if turn.accepted.message:
            break
    return False
