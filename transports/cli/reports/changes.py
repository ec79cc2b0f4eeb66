"""How a comparison of two test runs reads, in the terminal and in each report."""

from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal

from holodeck.evaluation import Change, Comparison, Measures

_ORDER = ("worse", "new", "better", "dearer", "cheaper", "scores", "not run")
_NOTABLE_SCORE = 0.05


def notable_changes(since: Comparison) -> list[tuple[str, str, str]]:
    """A case's name, a word for what changed and the figures, with the worst news first."""
    rows = [(each.name, word, detail) for each in since.changes for word, detail in _news(each)]
    if since.not_run:
        names = ", ".join(since.not_run[:5]) + (", …" if len(since.not_run) > 5 else "")
        rows.append((names, "not run", "only in the earlier report"))
    return sorted(rows, key=lambda row: _ORDER.index(row[1]))


def price(dollars: float) -> str:
    """A turn may cost a fraction of a cent, and two such must still differ."""
    if 0 < dollars < 0.1:
        return f"${Decimal(f'{dollars:.2g}'):f}"
    return f"${dollars:,.2f}"


def when(started_at: str) -> str:
    """Such as `09:41 UTC on 4 May 2026`. A report is passed around, so it names its time zone."""
    try:
        moment = datetime.fromisoformat(started_at).astimezone(UTC)
    except (ValueError, OverflowError):  # An earlier report may have been edited.
        return started_at
    return f"{moment:%H:%M} UTC on {moment.day} {moment:%B %Y}"


def _news(change: Change) -> Iterator[tuple[str, str]]:
    before, after = change.before, change.after
    if before is None:
        yield "new", _passes(after)
        return
    if change.quality != "same":
        broken = f"; now failing: {', '.join(change.broken)}" if change.broken else ""
        yield change.quality, f"{_passes(before)} → {_passes(after)}{broken}"
    if change.cost and before.cost_usd and after.cost_usd is not None:
        ratio = after.cost_usd / before.cost_usd - 1
        yield change.cost, f"{price(before.cost_usd)} → {price(after.cost_usd)} ({ratio:+.0%})"
    elif change.cost:
        ratio = after.tokens / before.tokens - 1
        yield change.cost, f"{before.tokens:,.0f} → {after.tokens:,.0f} tokens ({ratio:+.0%})"
    if moved := [
        f"{name} {before.scores[name]:.2f} → {score:.2f}"
        for name, score in after.scores.items()
        if round(abs(score - before.scores.get(name, score)), 9) >= _NOTABLE_SCORE
    ]:
        yield "scores", ", ".join(moved)


def _passes(case: Measures) -> str:
    if case.runs == 1:
        return "passed" if case.passes else "failed"
    return f"{case.passes} of {case.runs} passed"
