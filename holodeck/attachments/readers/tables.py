"""Writes out a table of any format, with each merged cell in every row and column that it spans."""

import csv
import io
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from holodeck.attachments.document import Rows

_LONGEST_LABEL = 100
"""A longer text is merged across columns to make room, and labels none of them."""


class Area(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def spread(rows: Rows, merges: Iterable[Area]) -> Rows:
    """Repeat the text at each merge's top left, so that every value keeps its labels."""
    numbers, columns = sorted(rows), _columns(rows)
    filled = {number: dict(rows[number]) for number in numbers}
    for left, top, right, bottom in merges:
        if text := rows.get(top, {}).get(left):
            is_title = left == columns[0] and len(rows[top]) == 1
            is_label = not is_title and len(text) <= _LONGEST_LABEL
            across = _between(columns, left, right) if is_label else [left]
            for number in _between(numbers, top, bottom):
                filled[number].update(dict.fromkeys(across, text))
    return {number: dict(sorted(cells.items())) for number, cells in filled.items()}


def as_csv(rows: Rows) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(_aligned(rows))
    return text.getvalue().rstrip()


def as_markdown(rows: Rows) -> str:
    width, lines = len(_columns(rows)), []
    for texts in _aligned(rows):
        cells = [" ".join(text.split()).replace("|", r"\|") for text in texts]
        lines.append(f"| {' | '.join(cells + [''] * (width - len(cells)))} |")
    return "\n".join([lines[0], "|" + " --- |" * width, *lines[1:]]) if lines else ""


def _aligned(rows: Rows) -> Iterator[list[str]]:
    """Each row up to its last text, without the columns that are empty throughout."""
    columns = _columns(rows)
    for cells in rows.values():
        yield [cells.get(column, "") for column in _between(columns, 0, max(cells))]


def _columns(rows: Rows) -> list[int]:
    return sorted({column for cells in rows.values() for column in cells})


def _between(ordered: list[int], first: int, last: int) -> list[int]:
    return ordered[bisect_left(ordered, first) : bisect_right(ordered, last)]
