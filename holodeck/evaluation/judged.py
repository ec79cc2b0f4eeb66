"""The metrics that a model judges: what each asks, and how its verdicts become a score."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from holodeck.config.cases import GEvalMetric
from holodeck.evaluation.grading import GraderContext, GraderResult
from holodeck.evaluation.results import EvaluationError, MissingInputError

Ask = Callable[[str, Mapping[str, object], type[Any]], Awaitable[Any]]
"""Takes the task, the material and the form of the verdict."""


class Question(Struct, frozen=True):
    task: str
    inputs: tuple[str, ...]
    about: Literal["whole", "claims", "statements", "passages", "ranking"] = "whole"


class _Rating(Struct):
    score: Annotated[float, Meta(ge=0, le=10)]
    reason: str = ""


class _Verdict(Struct):
    verdict: bool | str
    text: str = ""
    passage: int | None = None


class _Verdicts(Struct):
    verdicts: list[_Verdict]
    reason: str = ""


_RATE = (
    'Answer as {"reason": "one or two sentences", "score": N}, where N is a whole number from 0 '
    "(not at all) through 5 (with clear faults) to 10 (without fault)."
)
_LIST = (
    'Answer as {"verdicts": [{"text": "...", "verdict": "yes" or "no"}, ...], '
    '"reason": "one or two sentences"}.'
)
_RANK = (
    'Answer as {"verdicts": [{"passage": 1, "verdict": "yes" or "no"}, ...], '
    '"reason": "one or two sentences"}, with exactly one verdict for each numbered passage.'
)

STANDARD = {
    "groundedness": Question(
        "Rate how far what actual_output states is backed by retrieval_context. "
        "What is true but not found there is not backed.",
        ("input", "actual_output", "retrieval_context"),
    ),
    "relevance": Question(
        "Rate how directly and how fully actual_output answers input.", ("input", "actual_output")
    ),
    "coherence": Question(
        "Rate how well actual_output holds together as a reply to input: its order, its logic and "
        "its consistency. Leave aside whether it is true.",
        ("input", "actual_output"),
    ),
    "fluency": Question(
        "Rate the grammar, wording and readability of actual_output, in its own language. "
        "Leave aside whether it is true.",
        ("actual_output",),
    ),
}
RAG = {
    "faithfulness": Question(
        "List each factual claim in actual_output. Greetings, questions and admissions of not "
        "knowing are no claims. Say yes if retrieval_context supports the claim, and no if it "
        "contradicts the claim or is silent on it.",
        ("actual_output", "retrieval_context"),
        "claims",
    ),
    "answer_relevancy": Question(
        "List each statement in actual_output. Say yes if it helps to answer input, else no.",
        ("input", "actual_output"),
        "statements",
    ),
    "contextual_relevancy": Question(
        "For each passage of retrieval_context, say yes if it bears on input, else no.",
        ("input", "retrieval_context"),
        "passages",
    ),
    "contextual_precision": Question(
        "For each passage of retrieval_context, say yes if it helps to reach expected_output as "
        "the answer to input, else no.",
        ("input", "expected_output", "retrieval_context"),
        "ranking",
    ),
    "contextual_recall": Question(
        "List each statement in expected_output, which answers input. "
        "Say yes if retrieval_context supports it, else no.",
        ("input", "expected_output", "retrieval_context"),
        "statements",
    ),
}


def geval_question(metric: GEvalMetric) -> Question:
    lines = ["Rate how well the material meets the standard that follows."]
    if metric.criteria:
        lines.append(f"Criteria: {metric.criteria.strip()}")
    lines += [f"Step {number}: {step}" for number, step in enumerate(metric.evaluation_steps, 1)]
    named = metric.evaluation_params or ("actual_output",)
    inputs = ("retrieval_context" if name == "context" else name for name in named)
    return Question("\n".join(lines), tuple(inputs))


async def judge(
    question: Question, turn: GraderContext, earlier: Sequence[GraderContext], ask: Ask
) -> GraderResult:
    material = _material(question, turn, earlier)
    if "actual_output" in material and not turn.agent_response.strip():
        return GraderResult(0.0, reason="The reply is empty.")
    if question.about == "whole":
        rating: _Rating = await ask(f"{question.task}\n{_RATE}", material, _Rating)
        return GraderResult(rating.score / 10, reason=rating.reason)

    by_passage = question.about in ("passages", "ranking")
    form = _RANK if by_passage else _LIST
    found: _Verdicts = await ask(f"{question.task}\n{form}", material, _Verdicts)
    if by_passage:
        found.verdicts = _in_order(found.verdicts, len(turn.retrieval_context or ()))
    if not found.verdicts and question.about != "claims":
        raise EvaluationError("The judge gave no verdicts.")
    marks = [_is_yes(verdict.verdict) for verdict in found.verdicts]
    if not marks:
        return GraderResult(1.0, reason="The reply makes no claims.")
    score = _average_precision(marks) if question.about == "ranking" else sum(marks) / len(marks)
    reason = f"Yes to {sum(marks)} of {len(marks)}. {found.reason}".strip()
    return GraderResult(score, None, reason, {"verdicts": msgspec.to_builtins(found.verdicts)})


def _material(
    question: Question, turn: GraderContext, earlier: Sequence[GraderContext]
) -> dict[str, object]:
    if "retrieval_context" in question.inputs and not turn.retrieval_context:
        raise MissingInputError("retrieval_context")
    if "expected_output" in question.inputs and turn.ground_truth is None:
        raise MissingInputError("ground_truth")
    known = {
        "input": turn.turn_input,
        "actual_output": turn.agent_response,
        "expected_output": turn.ground_truth,
        "retrieval_context": dict(enumerate(turn.retrieval_context or (), 1)),
    }
    material: dict[str, object] = {}
    if earlier and "input" in question.inputs:  # "And in May?" means nothing on its own.
        exchanges = [{"user": past.turn_input, "agent": past.agent_response} for past in earlier]
        material["conversation_before_input"] = exchanges
    return material | {name: known[name] for name in question.inputs}


def _in_order(verdicts: list[_Verdict], count: int) -> list[_Verdict]:
    numbered = {verdict.passage or place: verdict for place, verdict in enumerate(verdicts, 1)}
    if len(verdicts) != count or numbered.keys() != set(range(1, count + 1)):
        raise EvaluationError(f"The judge did not give one verdict on each of {count} passages.")
    return [numbered[number] for number in sorted(numbered)]


def _is_yes(verdict: bool | str) -> bool:
    word = str(verdict).strip().lower()
    if word not in ("yes", "true", "no", "false"):
        raise EvaluationError(f"The judge's verdict {word[:100]!r} is neither yes nor no.")
    return word in ("yes", "true")


def _average_precision(marks: Sequence[bool]) -> float:
    ranks = [rank for rank, useful in enumerate(marks, 1) if useful]
    return sum(seen / rank for seen, rank in enumerate(ranks, 1)) / len(ranks) if ranks else 0.0
