"""What a journal says of a team: who answers, and what a call to another agent stands at.

A child that needs approval ends its turn. Its parent then raises each request as a call of its own,
which carries the child's name, and parks the call to the child. The model sees only the latter.
When all are answered, the parked call runs again and takes the answers down.
"""

import hashlib
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from holodeck.journal import approvals
from holodeck.journal.conversation import Conversation
from holodeck.journal.records import (
    CallFinished,
    CallStarted,
    CallSuspended,
    HandedOff,
    TurnEntry,
)
from holodeck.journal.turn_log import TurnLog
from holodeck.messages.events import ToolSuspended
from holodeck.messages.values import Approval, Child, ToolCall
from holodeck.messages.views import Usage

MAX_DEPTH = 5
"""How many agents can stand below the top one."""
MAX_FAN_OUT = 16
"""How many of a turn's calls to agents can be under way at once."""
MAX_HANDOFFS = 10
"""In one turn."""
LONGEST_KEPT_RESULT = 2000
"""Of a child's call, in its parent's journal. The child's own has all of it."""


def handoffs(log: TurnLog) -> int:
    return sum(isinstance(record, HandedOff) for record in log.records)


def handed_off(log: TurnLog, wishes: Mapping[str, str]) -> list[TurnEntry]:
    """The results of a reply's calls for a handoff, once its other calls are over.

    `wishes` names the agent of each such call. At most one comes true.
    """
    records: list[TurnEntry] = []
    obstacle = "another call waits for an answer. Ask again afterwards." if log.pending() else ""
    for call in log.running():
        if not (agent := wishes.get(call.call_id)):
            continue
        result = f"Not handed over: {obstacle}" if obstacle else f"{agent} answers from here on."
        records.append(CallFinished(log.id, 0, call.call_id, call.name, result, bool(obstacle)))
        if not obstacle:
            records.append(HandedOff(log.id, 0, agent, log.agent))
            obstacle = f"the conversation has gone to {agent}."
    return records


def raised_id(call_id: str, child_call_id: str) -> str:
    """What a parent calls a request that came up through its call `call_id`."""
    names = f"{call_id}\n{child_call_id}".encode()
    return f"call_{hashlib.blake2s(names, digest_size=12).hexdigest()}"


def parked(
    log: TurnLog,
    call_id: str,
    child: Child,
    usage: Usage | None,
    requests: Sequence[ToolSuspended],
    now: float,
) -> list[TurnEntry]:
    """The records by which a running call comes to wait for its child's requests."""
    call = log.calls[call_id]
    raised = [
        CallSuspended(
            log.id,
            0,
            raised_id(call_id, request.call_id),
            request.name,
            request.arguments,
            "approval",
            approvers=request.approvers,
            expires_at=request.expires_at,
            at=now,
            agent=request.agent or child.agent,
            parent_call_id=call_id,
            child_call_id=request.call_id,
        )
        for request in requests
    ]
    own = CallSuspended(
        log.id, 0, call_id, call.name, call.arguments, "agent", at=now, child=child, usage=usage
    )
    return [own, *raised]


def answers_for(conversation: Conversation, log: TurnLog, call_id: str) -> tuple[Approval, ...]:
    """What this turn has to tell the child of a call that was parked."""
    answers = []
    for record in log.records:
        if isinstance(record, CallStarted) and record.parent_call_id == call_id:
            decision = approvals.decision(conversation, record.call_id)
            outcome, reason = (decision.outcome, decision.reason) if decision else ("denied", "")
            answers.append(
                Approval(
                    conversation.suspended[record.call_id].child_call_id,
                    outcome == "approved",
                    "Nobody answered in time." if outcome == "expired" else reason,
                )
            )
    return tuple(answers)


def child_so_far(
    conversation: Conversation, log: TurnLog, call_id: str, agent: str, calls: Sequence[ToolCall]
) -> Child:
    """What a call's child has done: its latest `calls`, after those from before it waited."""
    known: dict[str, ToolCall] = {}
    if call_id in conversation.suspended:
        turns = conversation.ancestry(log.accepted.parent)
        if before := next((t.calls[call_id].child for t in turns if call_id in t.calls), None):
            known = {call.id: call for call in before.tool_calls}
    known.update((call.id, _shortened(call)) for call in calls)
    return Child(agent, tuple(known.values()))


def _shortened(call: ToolCall) -> ToolCall:
    if call.result and len(call.result) > LONGEST_KEPT_RESULT:
        call = replace(call, result=f"{call.result[:LONGEST_KEPT_RESULT]}…")
    return replace(call, images=())
