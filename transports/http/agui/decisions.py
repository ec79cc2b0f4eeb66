"""Lets a thread go on after somebody else has answered one of its interrupts.

The official client starts no run unless `resume` addresses each interrupt that it has been given.
So it has to name even those that were never its user's to answer.
"""

from collections.abc import Iterator
from itertools import takewhile

from ag_ui import core

from holodeck import (
    AlreadyDecidedError,
    Approval,
    InvalidRequestError,
    ToolCall,
    Transcript,
    TurnRecord,
)
from transports.http.agui.history import replies_of, results_of
from transports.http.agui.inputs import approval_of


class Resume:
    """A run's `resume` entries, apart from those whose requests have been settled without it.

    With no `owner`, those that the run's own user has settled count among these too.
    """

    def __init__(self, run: core.RunAgentInput, transcript: Transcript, owner: str | None) -> None:
        self._run = run
        self._transcript = transcript
        named = {entry.interrupt_id for entry in run.resume or ()}
        self._settled: list[ToolCall] = []
        self._later: list[TurnRecord] = []
        """The turns after the last that made a settled call."""
        for number, turn in enumerate(transcript.turns if named else ()):
            for call in (call for reply in turn.replies for call in reply.tool_calls):
                if call.id in named and call.decision and not (owner and call.decision.by == owner):
                    self._settled.append(call)
                    self._later = transcript.turns[number + 1 :]

    def answers(self, *, brings_more: bool) -> list[Approval]:
        """What is left for the runtime. `brings_more` says that the run has a message or results.

        Beside anything else, to decline a request that waits for approvers only leaves it to them.
        """
        settled = {call.id for call in self._settled}
        given = [approval_of(e) for e in self._run.resume or () if e.interrupt_id not in settled]
        verdicts = {answer.call_id: answer for answer in given}
        if any(answer.approve != verdicts[answer.call_id].approve for answer in given):
            raise InvalidRequestError("`resume` both approves and denies one interrupt.")
        given = [*verdicts.values()]
        of_others = {call.call_id for call in self._transcript.pending if call.approvers}
        own = [answer for answer in given if answer.approve or answer.call_id not in of_others]
        return own if own or brings_more or settled else given

    def check_coverage(self) -> None:
        """In AG-UI, a new message that leaves an interrupt out does not abandon it."""
        named = {entry.interrupt_id for entry in self._run.resume or ()}
        asking = (call.call_id for call in self._transcript.pending if call.needs == "approval")
        if left_out := [call_id for call_id in asking if call_id not in named]:
            raise InvalidRequestError(
                f"The message was not sent, since these interrupts are open: {', '.join(left_out)}."
                " Answer or cancel each in `resume`. /awp/connect gives them again."
            )

    @property
    def is_behind(self) -> bool:
        """Whether the conversation has gone on without this client."""
        return bool(self._sequel())

    def turn_to_tell(self) -> TurnRecord | None:
        """The turn that went on from the others' answers, if there were any."""
        if not self._settled:
            return None
        if not (sequel := self._sequel()):
            raise AlreadyDecidedError("This request was withdrawn. Send a new message to go on.")
        return next((turn for turn in sequel if turn.replies), sequel[-1])

    def caught_up(self) -> list[core.Message] | None:
        """The client's messages with what it has missed before its new one, if it missed any."""
        messages = self._run.messages
        new = len([*takewhile(lambda message: message.role == "user", reversed(messages))])
        held = {message.id for message in messages}
        missed = [message for message in self._missed() if message.id not in held]
        return [*messages[:-new], *missed, *messages[-new:]] if new and missed else None

    def _sequel(self) -> list[TurnRecord]:
        return [*takewhile(lambda turn: not turn.message, self._later)]

    def _missed(self) -> Iterator[core.Message]:
        replies = (message for message in self._run.messages if message.role == "assistant")
        held = {call.id for reply in replies for call in reply.tool_calls or ()}
        if not (calls := [call for call in self._settled if call.id in held]):
            return
        yield from results_of(calls)
        for turn in self._sequel():
            yield from replies_of(turn)
