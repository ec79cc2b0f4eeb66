"""Writes a report as JSON, HTML, Markdown or JUnit XML. What a model or a tool said stays text."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec

from holodeck.evaluation import CaseResult, Report, TurnResult
from transports.cli.reports.changes import notable_changes, when
from transports.cli.reports.html_report import html_report

Format = Literal["json", "html", "markdown", "junit"]
FORMAT_BY_SUFFIX: dict[str, Format] = {
    ".json": "json",
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".markdown": "markdown",
    ".xml": "junit",
}

# XML cannot hold most of these even as references, and a report may be printed to a terminal.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$@!:.]")


def render(report: Report, format: Format) -> str:
    # JSON reads these escapes back as the characters. In the others they show what was there.
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", _WRITERS[format](report)) + "\n"


def _json(report: Report) -> str:
    return msgspec.json.format(msgspec.json.encode(report)).decode()


def _markdown(report: Report) -> str:
    blocks = [
        f"# Tests of {_inline(report.agent)}",
        f"**{report.summary}** in {report.seconds:.1f} s, on {_inline(report.model)}, "
        f"at {when(report.started_at)}.",
        "| Case | Result | Seconds |\n|---|---|--:|\n"
        + "\n".join(
            f"| {_inline(case.name)} | {case.outcome} | {case.seconds:.1f} |"
            for case in report.cases
        ),
    ]
    if since := report.comparison:
        blocks.append(f"## Since {_inline(when(since.started_at))}: {since}")
        rows = notable_changes(since)
        lines = [f"- **{_inline(name)}**, {word}: {_inline(detail)}" for name, word, detail in rows]
        blocks += ["\n".join(lines)] if lines else []
    for case in report.cases:
        blocks.append(f"## {_inline(case.name)}: {case.outcome}")
        for number, turn in enumerate(case.turns, 1):
            if len(case.turns) > 1:
                blocks.append(f"### Turn {number}")
            for label, text in _parts(turn):
                blocks += [f"{label}:", _fenced(text)]
    return "\n\n".join(blocks)


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _fenced(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    fence = fence.ljust(3, "`")
    return f"{fence}text\n{text}\n{fence}"


def _junit(report: Report) -> str:
    summary = report.summary
    totals = {
        "name": report.agent,
        "tests": str(summary.total),
        "failures": str(summary.failed),
        "errors": str(summary.evaluation_errors + summary.execution_errors),
        "time": f"{report.seconds:.3f}",
    }
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, skipped="0", timestamp=report.started_at)
    suite.extend(_junit_case(case, report.agent) for case in report.cases)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}'


def _junit_case(case: CaseResult, agent: str) -> Element:
    element = Element("testcase", name=case.name, classname=agent, time=f"{case.seconds:.3f}")
    if case.pass_rate is not None:
        properties = SubElement(element, "properties")
        SubElement(properties, "property", name="pass_rate", value=f"{case.pass_rate:g}")
    if problems := list(case.problems()):
        tag = "failure" if case.status == "failed" else "error"
        SubElement(element, tag, type=case.status, message=problems[0]).text = "\n".join(problems)
    parts = (f"{label}:\n{text}" for turn in case.turns for label, text in _parts(turn))
    SubElement(element, "system-out").text = "\n\n".join(parts)
    return element


def _parts(turn: TurnResult) -> Iterator[tuple[str, str]]:
    calls = (
        f"{call.name} {json.dumps(call.args, ensure_ascii=False)}{' (error)' * call.is_error}"
        for call in turn.tool_calls
    )
    parts = {
        "Input": turn.input,
        "Tool calls": "\n".join(calls),
        "Reply": turn.response,
        "Ground truth": turn.ground_truth,
        "Error": turn.error,
        "Checks": "\n".join(f"[{check.status}] {check}" for check in turn.checks),
    }
    return ((label, text.replace("\r\n", "\n")) for label, text in parts.items() if text)


_WRITERS: dict[Format, Callable[[Report], str]] = {
    "json": _json,
    "html": html_report,
    "markdown": _markdown,
    "junit": _junit,
}
