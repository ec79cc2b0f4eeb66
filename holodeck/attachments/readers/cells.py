"""Streams the visible cells of a sheet with openpyxl, each as Excel shows it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from holodeck.attachments.readers.number_formats import Stored, shown
from holodeck.attachments.readers.omissions import Omissions

_ROWS_AT_ONCE = 1000


class Cell(NamedTuple):
    text: str
    value: object


class Row(NamedTuple):
    number: int
    cells: dict[int, Cell]
    """Those that are filled, by column, from 1."""


class _Sheet(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's streaming sheets tell neither what is hidden nor both a value and its formula.

    The class beneath them does. It is private, so `pyproject.toml` holds openpyxl to 3.1.
    """

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        is_unsaved = cell["value"] is None and element.get("t") != "str"
        if is_unsaved and element.find(FORMULA_TAG) is not None:
            formula = self.parse_formula(element)
            cell["value"] = getattr(formula, "text", formula)
        return cell


class Merge(NamedTuple):
    """A cell that reaches down over several rows."""

    column: int
    top: int
    bottom: int


def visible_rows(sheet: Any, omissions: Omissions, merges: list[Merge]) -> Iterator[Row]:
    """The rows that show something. A sheet lists its `merges` last, so they are added then."""
    stored = _stored_rows(sheet, omissions, merges)
    while batch := list(islice(stored, _ROWS_AT_ONCE)):
        texts = iter(shown(cell for _, cells in batch for cell in cells.values()))
        for number, cells in batch:
            filled = {
                column: Cell(text, cell.value)
                for column, cell in cells.items()
                if (text := next(texts))
            }
            if filled:
                yield Row(number, filled)


def _stored_rows(
    sheet: Any, omissions: Omissions, merges: list[Merge]
) -> Iterator[tuple[int, dict[int, Stored]]]:
    book, location = sheet.parent, f"sheet {sheet.title}"
    with sheet._get_source() as source:
        parser = _Sheet(
            source,
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        hidden_columns: set[int] | None = None
        for number, found in parser.parse():
            if hidden_columns is None:  # A sheet describes its columns before its first row.
                hidden_columns = {
                    column
                    for span in parser.column_dimensions.values()
                    if _is_hidden(span)
                    for column in range(int(span["min"]), min(int(span["max"]), 16384) + 1)
                }
            is_hidden = _is_hidden(parser.row_dimensions.pop(str(number), {}))
            cells = {}
            for cell in (
                ReadOnlyCell(sheet, **each) for each in found if each["value"] is not None
            ):
                if is_hidden or cell.column in hidden_columns:
                    omissions.add("hidden rows" if is_hidden else "hidden columns", location)
                else:
                    cells[cell.column] = Stored(cell.value, cell.number_format)
            yield number, cells
    areas = parser.merged_cells.mergeCell if parser.merged_cells else ()
    merges += (Merge(a.min_col, a.min_row, a.max_row) for a in areas if a.min_row < a.max_row)


def _is_hidden(attributes: dict[str, str]) -> bool:
    return attributes.get("hidden") in ("1", "true")
