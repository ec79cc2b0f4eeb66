"""A test report as one HTML file, which has no script and loads nothing."""

import json
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import NamedTuple

from holodeck.evaluation import CaseResult, Measures, Report, measures
from transports.cli.reports.changes import notable_changes, price, when

_LONGEST_TEXT = 20_000


class Row(NamedTuple):
    """A case, with its figures and those of the earlier report."""

    case: CaseResult
    now: Measures
    before: Measures | None


class Bar(NamedTuple):
    """Lengths are percentages of the plot's width."""

    label: str
    length: float
    before: float | None


class Dot(NamedTuple):
    """One score of one metric. `level` sets it apart from the others at the same place."""

    score: float
    status: str
    case: str
    level: int


def html_report(report: Report) -> str:
    from jinja2 import Environment, StrictUndefined  # No other format needs it.

    changes = report.comparison.changes if report.comparison else ()
    rows = [
        Row(case, measures(case), changes[number].before if changes else None)
        for number, case in enumerate(report.cases)
    ]
    is_priced = all(row.now.cost_usd is not None for row in rows)
    spend = (
        _bars(rows, lambda m: m.cost_usd, price)
        if is_priced
        else _bars(rows, lambda m: m.tokens, "{:,.0f}".format)
    )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        cut=_cut, when=when, json=lambda value: json.dumps(value, ensure_ascii=False)
    )
    source = (files("transports.cli.reports") / "report.html.jinja").read_text("utf-8")
    return environment.from_string(source).render(
        report=report,
        rows=rows,
        changes=notable_changes(report.comparison) if report.comparison else [],
        cost=price(sum((r.now.cost_usd or 0) * r.now.runs for r in rows)) if is_priced else None,
        tokens=f"{sum(row.now.tokens * row.now.runs for row in rows):,.0f}",
        rates=_bars(rows, lambda m: m.passes / m.runs, "{:.0%}".format, scale=1),
        times=_bars(rows, lambda m: m.seconds, "{:.2f} s".format),
        spend=spend,
        metrics=_metrics(report),
    )


def _bars(
    rows: Sequence[Row],
    measure: Callable[[Measures], float | None],
    label: Callable[[float], str],
    scale: float = 0,
) -> list[Bar]:
    """One for each case, all from zero and on one scale."""
    pairs = [(measure(row.now) or 0, measure(row.before) if row.before else None) for row in rows]
    scale = scale or max(value or 0 for pair in pairs for value in pair) or 1
    return [
        Bar(label(now), 100 * now / scale, None if before is None else 100 * before / scale)
        for now, before in pairs
    ]


def _metrics(report: Report) -> dict[tuple[str, float | None], list[Dot]]:
    """Every score, by its metric's name and threshold."""
    found: dict[tuple[str, float | None], list[Dot]] = {}
    for run in (run for case in report.cases for run in case.runs or [case]):
        for check in (check for turn in run.turns for check in turn.checks):
            if check.score is not None:
                dots = found.setdefault((check.name, check.threshold), [])
                dots.append(Dot(check.score, check.status, run.name, len(dots) % 5))
    return found


def _cut(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return f"{text[:_LONGEST_TEXT]} … {more:,} more characters" if more > 0 else text
