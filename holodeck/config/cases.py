"""The `test_cases` and `evaluations` sections of an agent file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from holodeck.config.keys import Key
from holodeck.config.section import (
    EMPTY,
    Count,
    Fraction,
    Mistakes,
    Model,
    NonNegative,
    Positive,
    Section,
    Text,
    run_together,
)

OVERLAP_MODULES = {"bleu": "sacrebleu", "rouge": "rouge_score"}
"""The metrics that need the `metrics` extra, each with its module."""

_Evidence = Literal["input", "actual_output", "expected_output", "context", "retrieval_context"]
_RagMeasure = Literal[
    "faithfulness",
    "answer_relevancy",
    "contextual_relevancy",
    "contextual_precision",
    "contextual_recall",
]
_FileType = Literal["image", "pdf", "text", "excel", "word", "powerpoint", "csv"]


class MetricConfig(Section, frozen=True, kw_only=True, tag_field="type"):
    """What every type of metric has."""

    name: Annotated[str | None, Key("What reports call it.")] = None
    threshold: Annotated[Fraction | None, Key("The least score that passes.")] = None
    enabled: Annotated[bool, Key("With false, it does not run.")] = True
    model: Annotated[Model | None, Key("The judge, if not that of `evaluations`.")] = None

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class StandardMetric(MetricConfig, frozen=True, kw_only=True, tag="standard"):
    """A built-in metric."""

    metric: Annotated[Text, Key("Such as equality, numeric, bleu, rouge or relevance.")]
    """Any name loads. One that cannot run is an evaluation error, and does not stop a chat."""
    response_path: Annotated[str | None, Key("The part of a JSON reply: totals[0].sum.")] = None
    relative_tolerance: Annotated[NonNegative, Key("For numeric, as a share of the truth.")] = 0.0
    absolute_tolerance: Annotated[NonNegative, Key("For numeric, as a difference.")] = 1e-6
    accept_percent: Annotated[bool, Key("For numeric, reads 12% as 0.12.")] = False
    accept_thousands_separators: Annotated[bool, Key("For numeric, reads 1,234.5.")] = False


class GEvalMetric(MetricConfig, frozen=True, kw_only=True, tag="geval"):
    """A model's rating by your own criteria."""

    criteria: Annotated[str, Key("What the judge should look for.")] = ""
    evaluation_steps: Annotated[tuple[str, ...], Key("Steps for the judge to follow.")] = ()
    evaluation_params: Annotated[tuple[_Evidence, ...], Key("What the judge sees.")] = (
        "actual_output",
    )

    def mistakes(self) -> Mistakes:
        if not (self.criteria or self.evaluation_steps):
            yield "criteria", "is missing. Say what the judge should look for."


class RagMetric(MetricConfig, frozen=True, kw_only=True, tag="rag"):
    """A model's verdicts on retrieval and on the reply's use of it."""

    metric_type: Annotated[_RagMeasure, Key("What is judged.")]


class CodeMetric(MetricConfig, frozen=True, kw_only=True, tag="code"):
    """A Python function that grades the reply."""

    grader: Annotated[str, Key("The function, as module:function.")]

    def mistakes(self) -> Mistakes:
        if not re.fullmatch(r"[^:\s]+:\w+", self.grader):
            yield "grader", "must have the form module:function."


AnyMetric = StandardMetric | GEvalMetric | RagMetric | CodeMetric


class Evaluations(Section, frozen=True, kw_only=True):
    """How replies are scored."""

    model: Annotated[Model | None, Key("The judge, if not the agent's model.")] = None
    metrics: Annotated[tuple[AnyMetric, ...], Key("For each turn that has none of its own.")] = ()


class ToolPattern(Section, frozen=True, kw_only=True):
    """Calls of one tool."""

    name: Annotated[Text, Key("A function, or a tool for all the functions that it offers.")]
    args: Annotated[dict[str, Any], Key("Each a value, {fuzzy: text} or {regex: pattern}.")] = EMPTY
    agent: Annotated[Text | None, Key("In a team, the agent that makes the call.")] = None

    def mistakes(self) -> Mistakes:
        for name, expected in self.args.items():
            if isinstance(expected, dict) and list(expected) == ["regex"]:
                try:
                    re.compile(str(expected["regex"]))
                except re.error as error:
                    yield "args", f"the regex for {name!r} is not a regular expression: {error}."


class ExpectedTool(ToolPattern, frozen=True, kw_only=True):
    """A call that the agent must make."""

    count: Annotated[Count, Key("The least number of such calls.")] = 1


class CaseFile(Section, frozen=True, kw_only=True):
    """A file that goes with a test case's message."""

    path: Annotated[Path | None, Key("The file.")] = None
    url: Annotated[str | None, Key("Its address, in place of a path.")] = None
    type: Annotated[_FileType | None, Key("No effect: the content decides.")] = None
    description: Annotated[str, Key("A line that is added to the message.")] = ""
    pages: Annotated[tuple[Count, ...], Key("The pages or slides to send, from 1.")] = ()
    sheet: Annotated[str | None, Key("The sheet to send.")] = None
    range: Annotated[str | None, Key("The cells to send, such as A1:D20.")] = None

    def mistakes(self) -> Mistakes:
        if (self.path is None) == (self.url is None):
            yield "path", "give either `path` or `url`."


class Turn(Section, frozen=True, kw_only=True):
    """One message of a test case, and what is expected of its reply."""

    name: Annotated[str | None, Key("What reports call a case. A turn goes by its number.")] = None
    input: Annotated[str, Key("The message.")] = ""
    ground_truth: Annotated[str | None, Key("The right answer, for metrics.")] = None
    expected_tools: Annotated[tuple[str | ExpectedTool, ...], Key("Calls that must be made.")] = ()
    forbidden_tools: Annotated[tuple[str | ToolPattern, ...], Key("Calls not even to try.")] = ()
    expected_files: Annotated[
        tuple[Text, ...], Key("Files that must come back, each as chart.png, *.xlsx or image/*.")
    ] = ()
    expected_agent: Annotated[Text | None, Key("In a team, the agent that must answer.")] = None
    blocked: Annotated[bool | None, Key("Whether a hook must block the message or reply.")] = None
    approve: Annotated[
        bool | tuple[Text, ...] | None, Key("Grant every request for approval, or these tools'.")
    ] = None
    events: Annotated[dict[str, Any], Key("For a workflow, each event's data by its name.")] = EMPTY
    max_cost_usd: Annotated[NonNegative | None, Key("The most that the agent may spend.")] = None
    max_seconds: Annotated[Positive | None, Key("The longest that the agent may take.")] = None
    files: Annotated[tuple[CaseFile, ...], Key("Attachments.")] = ()
    retrieval_context: Annotated[
        tuple[str, ...] | None, Key("Passages to judge by, if not those that were found.")
    ] = None
    evaluations: Annotated[
        tuple[AnyMetric, ...] | None, Key("Metrics in place of the level above's.")
    ] = None
    """None where the file gives no metrics here, so that those of the level above hold."""
    turn_config: Annotated[dict[str, Any], Key("Any values, for a grader.")] = EMPTY

    def mistakes(self) -> Mistakes:
        if not (self.input.strip() or self.files):
            yield "input", "is missing. Give the message to send."
        yield from self._run_together()

    def _run_together(self) -> Mistakes:
        names = tuple(tool for tool in self.forbidden_tools if isinstance(tool, str))
        yield from run_together("forbidden_tools", names, ",;")


class Case(Turn, frozen=True, kw_only=True):
    """One turn, or else `turns` that run in one session."""

    turns: Annotated[tuple[Turn, ...], Key("In place of input: turns of one conversation.")] = ()
    owner: Annotated[Text | None, Key("Who is asking, as tools and limits see it.")] = None
    roles: Annotated[tuple[Text, ...], Key("The owner's roles.")] = ()

    def mistakes(self) -> Mistakes:
        yield from self._run_together() if self.turns else Turn.mistakes(self)
        yield from run_together("roles", self.roles, ",;")
        if self.turns and self.input:
            yield "input", "give either `input` or `turns`."
