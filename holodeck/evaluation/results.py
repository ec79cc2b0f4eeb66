"""The outcome of a test run. The JSON report is these structs, so a field is only ever added."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from holodeck.evaluation.grading import ToolInvocation
from holodeck.messages.values import FinishReason, TokenUsage

CaseStatus = Literal["passed", "failed", "evaluation_error", "execution_error"]


class EvaluationError(Exception):
    """A metric cannot run."""


class MissingInputError(EvaluationError):
    """The turn lacks something that a metric needs."""

    def __init__(self, key: Literal["ground_truth", "retrieval_context"]) -> None:
        super().__init__(f"There is no {key}.")
        self.key = key


class Check(Struct, frozen=True):
    """An expected tool, a metric, or the reply's being whole. A `reported` one fails nothing."""

    kind: Literal["tool", "metric", "reply"]
    name: str
    status: Literal["passed", "failed", "error", "skipped", "reported"]
    reason: str = ""
    score: float | None = None
    threshold: float | None = None
    details: Any = None

    @property
    def is_problem(self) -> bool:
        return self.status in ("failed", "error")

    def __str__(self) -> str:
        text = f"tool {self.name}" if self.kind == "tool" else self.name
        if self.score is not None:
            text += f" {self.score:.2f}"
        if self.status == "failed" and self.threshold is not None:
            text += f" (needs {self.threshold:g})"
        if self.status in ("error", "skipped"):
            text += " could not run" if self.status == "error" else " was skipped"
        return f"{text}: {self.reason}" if self.reason else text


class TurnResult(Struct, frozen=True):
    """One message of a case, its reply and the checks on it."""

    input: str
    ground_truth: str | None
    response: str = ""
    tool_calls: tuple[ToolInvocation, ...] = ()
    checks: tuple[Check, ...] = ()
    tokens_used: TokenUsage = TokenUsage()
    error: str | None = None
    """Why the agent gave no reply. The case's later turns were not run."""
    finish_reason: FinishReason | None = None
    reasoning: str = ""
    parsed: Any = None
    """The reply's value, if the agent has a `response_format`."""
    cost_usd: float | None = None
    """None if the model has no known price."""
    model: str | None = None

    def problems(self) -> Iterator[str]:
        if self.error is not None:
            yield self.error
        yield from (str(check) for check in self.checks if check.is_problem)


class CaseResult(Struct, frozen=True):
    """How one test case went."""

    name: str
    status: CaseStatus
    seconds: float
    turns: tuple[TurnResult, ...]

    def problems(self) -> Iterator[str]:
        for number, turn in enumerate(self.turns, 1):
            place = f"turn {number}: " if len(self.turns) > 1 else ""
            yield from (place + problem for problem in turn.problems())


def status_of(turns: Sequence[TurnResult]) -> CaseStatus:
    if any(turn.error is not None for turn in turns):
        return "execution_error"
    found = {check.status for turn in turns for check in turn.checks}
    return "evaluation_error" if "error" in found else "failed" if "failed" in found else "passed"


class Summary(Struct, frozen=True):
    """How many cases ended in each way."""

    total: int
    passed: int
    failed: int
    evaluation_errors: int
    execution_errors: int

    @classmethod
    def of(cls, cases: Sequence[CaseResult]) -> "Summary":
        count = Counter(case.status for case in cases)
        errors = count["evaluation_error"], count["execution_error"]
        return cls(len(cases), count["passed"], count["failed"], *errors)

    def __str__(self) -> str:
        parts = [f"{self.passed} passed", *([f"{self.failed} failed"] if self.failed else [])]
        errors = {"evaluation": self.evaluation_errors, "execution": self.execution_errors}
        parts += [f"{n} {kind} error{'s' * (n > 1)}" for kind, n in errors.items() if n]
        return ", ".join(parts)


class Report(Struct, frozen=True):
    """A whole run."""

    agent: str
    model: str
    started_at: str
    seconds: float
    summary: Summary
    cases: tuple[CaseResult, ...]
    """In the order of the file."""
