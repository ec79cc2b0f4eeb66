import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from holodeck.evaluation.results import CaseResult, Check, Report, Summary, TurnResult, status_of
from transports.cli.reports.formats import render

HOSTILE = (
    "a | b\n\n# Title\n````\n<script>x</script> ]]></failure> &amp; ![i](https://example.com/i)\n"
    "~~~\n*x* `y` \x1b[31m \x00 \x9b \uffff \r``` 日本語"
)


@pytest.fixture
def report():
    turns = [
        TurnResult("Hi", None, "Hello", checks=(Check("metric", "bleu", "reported", score=0.25),)),
        TurnResult(HOSTILE, HOSTILE, HOSTILE, checks=(Check("metric", "x", "failed", HOSTILE),)),
        TurnResult("Hi", None, "Hello", checks=(Check("metric", "meteor", "error", "Unknown."),)),
        TurnResult("Hi", None, error=HOSTILE),
    ]
    cases = tuple(CaseResult(turn.input, status_of([turn]), 1.0, (turn,)) for turn in turns)
    return Report("demo", "openai/gpt", "2026-01-01T00:00:00+00:00", 4.0, Summary.of(cases), cases)


@pytest.mark.parametrize("format", ["json", "markdown", "junit"])
def test_no_report_holds_a_control_character(report, format):
    assert render(report, format).replace("\n", "").isprintable()


def test_json_keeps_a_reply_exactly(report):
    found = json.loads(render(report, "json"))
    assert found["cases"][1]["turns"][0]["response"] == HOSTILE
    assert found["cases"][0]["turns"][0]["checks"][0]["score"] == 0.25
    assert found["summary"] == {
        "total": 4,
        "passed": 1,
        "failed": 1,
        "evaluation_errors": 1,
        "execution_errors": 1,
    }


def test_a_reply_adds_no_markup_to_markdown(report):
    html = MarkdownIt("commonmark").enable("table").render(render(report, "markdown"))
    counts = {tag: html.count(f"<{tag}") for tag in ("h1", "h2", "td", "script", "img", "em", "a ")}
    assert counts == {"h1": 1, "h2": 4, "td": 12, "script": 0, "img": 0, "em": 0, "a ": 0}
    assert html.count("&lt;script&gt;x&lt;/script&gt;") == 7


def test_junit_parses_and_tells_failures_from_errors(report):
    (suite,) = ElementTree.fromstring(render(report, "junit").encode())  # noqa: S314
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
    assert [case[0].tag for case in suite] == ["system-out", "failure", "error", "error"]
    assert "]]></failure> &amp;" in suite[1][0].text
    assert r"\u001b[31m \u0000" in suite[1][0].text
