"""What a journal says of a workflow's steps, and whether today's code still fits that.

A call's id is a digest of what the step is: its run, its kind, its name, its arguments and how many
such came before it. Each further try at it adds its number.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from holodeck.journal.records import CallFinished, CallRecord, CallStarted, Waiting
from holodeck.journal.runs import NOT_RUN, OUTCOME_UNKNOWN, RunLog
from holodeck.messages.values import ToolCall

Kind = Literal["step", "tool", "wait"]
"""A function, a tool of the agent file, or an approval, an event or a timer."""

_LONGEST_QUOTE = 200


def step_id(kind: Kind, *parts: str) -> str:
    digest = hashlib.blake2s("\n".join(parts).encode(), digest_size=12)
    return f"{kind}_{digest.hexdigest()}"


def try_id(step: str, number: int) -> str:
    return step if number == 1 else f"{step}_{number}"


def step_of(call_id: str) -> str:
    """What all the tries at a step share."""
    return "_".join(call_id.split("_")[:2])


def is_tool(call_id: str) -> bool:
    return call_id.startswith("tool_")


class Past:
    """A run's own calls, as far as they have been read. A delegate's raised waits are not its."""

    def __init__(self, run: RunLog) -> None:
        self.read = 0
        self.calls: dict[str, tuple[int, CallStarted | Waiting]] = {}
        self.results: dict[str, tuple[int, CallFinished]] = {}
        """Each of the two with its place among the run's records."""
        self.also_failed: Collection[str] = ()
        """The tries that would have failed the run, had another not done so first."""
        self._run = run
        self._failures = {
            log.id: log.ending.failed_on for log in run.turns if log.ending and log.ending.failed_on
        }

    def read_on(self) -> Iterator[CallRecord]:
        for record in self._run.steps[self.read :]:
            self.read += 1
            if not isinstance(record, CallFinished):
                if record.agent:
                    continue
                self.calls.setdefault(record.call_id, (self.read, record))
            elif record.call_id in self.calls:
                self.results[record.call_id] = self.read, record
            yield record

    def is_made_anew(self, ended: CallFinished, *, rerun: bool) -> bool:
        """Whether a try that did not succeed is followed by another at once, whatever `retries`."""
        if any(ended.call_id in each for each in (self.also_failed, *self._failures.values())):
            return rerun or not ended.outcome_unknown
        if ended.outcome_unknown:
            return rerun and ended.result.startswith(OUTCOME_UNKNOWN)
        # Only a failure of its run gives up a wait in this way.
        return ended.result.startswith(NOT_RUN)

    def is_unclaimed(self, call_id: str, claimed: Collection[str]) -> bool:
        return call_id in self.calls and step_of(call_id) not in claimed

    def misfit(self, claimed: Collection[str], new: Sequence[ToolCall]) -> str | None:
        """Why the function, which has asked for the `claimed` steps and the `new`, cannot go on.

        It must ask for every step that has run. A wait may go, but not come back as another, for
        that is what reading the clock outside a step looks like.
        """
        spared = self._after_failures()
        for call_id, (_, made) in self.calls.items():
            if step_of(call_id) in claimed or step_of(call_id) in spared:
                continue
            kind = call_id.partition("_")[0]
            twins = [call for call in new if call.name == made.name and call.id.startswith(kind)]
            wait = self._run.waits.get(call_id)
            has_run = kind != "wait" and not (wait and wait.terms.needs == "approval")
            if has_run or (twins and isinstance(made, Waiting) and made.needs == "approval"):
                asked = next(iter(twins or new), None)
                instead = f"asks for {_quoted(asked)}" if asked else "does not ask for it"
                return (
                    f"The code no longer fits this run. The run has the step {_quoted(made)}, and "
                    f"the code {instead}. Nothing was run. Put the step back as it was, read "
                    "clocks and random numbers only in steps, and resume the run."
                )
        return None

    def _after_failures(self) -> set[str]:
        """The steps that failed the run, which a fix may change, and those that handled that."""
        spared: set[str] = set()
        turns = {log.id: number for number, log in enumerate(self._run.turns)}
        for turn_id, failed_on in self._failures.items():
            ends = [self.results[call_id] for call_id in failed_on if call_id in self.results]
            spared.update(step_of(ended.call_id) for _, ended in ends if not ended.outcome_unknown)
            first = min((place for place, _ in ends), default=self.read)
            spared.update(
                call_id
                for call_id, (place, made) in self.calls.items()
                if place > first and turns[made.turn_id] <= turns[turn_id]
            )
        return spared


def _quoted(call: ToolCall | CallStarted | Waiting) -> str:
    given = json.dumps(call.arguments, ensure_ascii=False)[1:-1]
    return f"{call.name}({given[:_LONGEST_QUOTE]}{'…' * (len(given) > _LONGEST_QUOTE)})"
