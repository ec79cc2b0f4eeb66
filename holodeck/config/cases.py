"""The `test_cases` and `evaluations` sections of an agent file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from msgspec import field

from holodeck.config.section import Count, Fraction, Mistakes, Model, NonNegative, Section, Text

OVERLAP_MODULES = {"bleu": "sacrebleu", "rouge": "rouge_score"}
"""The metrics that need the `metrics` extra, each with its module."""


class MetricConfig(Section, frozen=True, kw_only=True, tag_field="type"):
    name: str | None = None
    threshold: Fraction | None = None
    enabled: bool = True
    model: Model | None = None

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class StandardMetric(MetricConfig, frozen=True, kw_only=True, tag="standard"):
    metric: Text
    """Any name loads. One that cannot run is an evaluation error, and does not stop a chat."""
    response_path: str | None = None
    relative_tolerance: NonNegative = 0.0
    absolute_tolerance: NonNegative = 1e-6
    accept_percent: bool = False
    accept_thousands_separators: bool = False


class GEvalMetric(MetricConfig, frozen=True, kw_only=True, tag="geval"):
    criteria: str = ""
    evaluation_steps: tuple[str, ...] = ()
    evaluation_params: tuple[
        Literal["input", "actual_output", "expected_output", "context", "retrieval_context"], ...
    ] = ("actual_output",)

    def mistakes(self) -> Mistakes:
        if not (self.criteria or self.evaluation_steps):
            yield "criteria", "is missing. Say what the judge should look for."


class RagMetric(MetricConfig, frozen=True, kw_only=True, tag="rag"):
    metric_type: Literal[
        "faithfulness",
        "answer_relevancy",
        "contextual_relevancy",
        "contextual_precision",
        "contextual_recall",
    ]


class CodeMetric(MetricConfig, frozen=True, kw_only=True, tag="code"):
    grader: str

    def mistakes(self) -> Mistakes:
        if not re.fullmatch(r"[^:\s]+:\w+", self.grader):
            yield "grader", "must have the form module:function."


AnyMetric = StandardMetric | GEvalMetric | RagMetric | CodeMetric


class Evaluations(Section, frozen=True, kw_only=True):
    model: Model | None = None
    metrics: tuple[AnyMetric, ...] = ()


class ExpectedTool(Section, frozen=True, kw_only=True):
    name: Text
    args: dict[str, Any] = field(default_factory=dict)
    """Each a literal, `{"fuzzy": text}` or `{"regex": pattern}`."""
    count: Count = 1

    def mistakes(self) -> Mistakes:
        for name, expected in self.args.items():
            if isinstance(expected, dict) and list(expected) == ["regex"]:
                try:
                    re.compile(str(expected["regex"]))
                except re.error as error:
                    yield "args", f"the regex for {name!r} is not a regular expression: {error}."


class CaseFile(Section, frozen=True, kw_only=True):
    path: Path | None = None
    url: str | None = None
    type: Literal["image", "pdf", "text", "excel", "word", "powerpoint", "csv"] | None = None
    description: str = ""
    pages: tuple[Count, ...] = ()
    sheet: str | None = None
    range: str | None = None

    def mistakes(self) -> Mistakes:
        if (self.path is None) == (self.url is None):
            yield "path", "give either `path` or `url`."


class Turn(Section, frozen=True, kw_only=True):
    name: str | None = None
    input: str = ""
    ground_truth: str | None = None
    expected_tools: tuple[str | ExpectedTool, ...] = ()
    files: tuple[CaseFile, ...] = ()
    retrieval_context: tuple[str, ...] | None = None
    evaluations: tuple[AnyMetric, ...] | None = None
    """None where the file gives no metrics here, so that those of the level above hold."""
    turn_config: dict[str, Any] = field(default_factory=dict)

    def mistakes(self) -> Mistakes:
        if not (self.input.strip() or self.files):
            yield "input", "is missing. Give the message to send."


class Case(Turn, frozen=True, kw_only=True):
    """One turn, or else `turns` that run in one session."""

    turns: tuple[Turn, ...] = ()

    def mistakes(self) -> Mistakes:
        if not self.turns:
            yield from Turn.mistakes(self)
        elif self.input:
            yield "input", "give either `input` or `turns`."


def missing_files(cases: Iterable[Case]) -> list[str]:
    """A sentence for each file that the cases name, and that is not there."""
    files = (file for case in cases for turn in (case, *case.turns) for file in turn.files)
    paths = dict.fromkeys(file.path for file in files if file.path and not file.path.is_file())
    return [f"A test case's file, {path}, does not exist." for path in paths]
