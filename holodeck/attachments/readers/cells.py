"""Streams the visible cells of a sheet with openpyxl, each as Excel shows it."""

import datetime
from collections.abc import Iterator
from typing import Any, NamedTuple

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from xlfmt import format_value

from holodeck.attachments.readers.omissions import Omissions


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


def visible_rows(sheet: Any, omissions: Omissions) -> Iterator[Row]:
    """The rows that show something."""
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
                elif text := _shown(cell.value, cell.number_format):
                    cells[cell.column] = Cell(text, cell.value)
            if cells:
                yield Row(number, cells)


def _is_hidden(attributes: dict[str, str]) -> bool:
    return attributes.get("hidden") in ("1", "true")


def _shown(value: Any, pattern: str) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(value).upper()
    if pattern.lower() in ("general", "@"):
        # How many digits Excel shows depends on the column's width. It keeps fifteen.
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    if isinstance(value, datetime.datetime) and _is_in_digits(pattern.lower()):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return str(format_value(value, pattern)).strip()


def _is_in_digits(date_pattern: str) -> bool:
    """01/03 is read differently from one country to the next, and Excel shows it differently."""
    return "d" in date_pattern and "ddd" not in date_pattern and "mmm" not in date_pattern
