"""Applies Excel's number formats, such as `0.0%`, with anydoc.

anydoc formats only the cells of a workbook, and tells no row's number. So openpyxl reads the real
workbook, and anydoc a scratch one that lists the values to format.
"""

import datetime
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import anydoc
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles.numbers import is_date_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel


class Stored(NamedTuple):
    """A cell's value, and its number format."""

    value: Any
    pattern: str
    is_struck: bool = False


def shown(cells: Iterable[Stored]) -> list[str]:
    """Dates are ISO's, since 01/03 is read differently from one country to the next."""
    texts = [(cell, _plain(cell.value, cell.pattern)) for cell in cells]
    formatted = _formatted({cell for cell, text in texts if text is None})
    every = ((cell, formatted[cell] if text is None else text) for cell, text in texts)
    return [f"~~{text}~~" if cell.is_struck and text else text for cell, text in every]


def shown_in_chart(figures: Iterable[str], pattern: str, is_1904: bool) -> list[str]:
    """A chart keeps each figure as text, and a date as its number."""

    def stored(figure: str) -> Stored:
        with suppress(ValueError, OverflowError):
            number, epoch = float(figure), MAC_EPOCH if is_1904 else WINDOWS_EPOCH
            return Stored(from_excel(number, epoch) if is_date_format(pattern) else number, pattern)
        return Stored(figure, pattern)

    return shown(map(stored, figures))


def _plain(value: Any, pattern: str) -> str | None:
    """The text of a value that needs no help."""
    pattern = pattern.lower()
    if pattern == ";;;":
        return ""
    if isinstance(value, str):
        # The last section of a format may put words round a text.
        return None if re.search(r'"[^;]*@|@[^;]*"', pattern) else value.strip()
    if isinstance(value, bool):
        return str(value).upper()
    if pattern in ("general", "@"):
        # How many digits Excel shows depends on the column's width. It keeps fifteen.
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    if not isinstance(value, datetime.datetime):
        return None
    if "y" in pattern and "d" not in pattern:
        return f"{value:%B %Y}" if "m" in pattern else str(value.year)
    return None if "h" in pattern else value.date().isoformat()


def _formatted(cells: set[Stored]) -> dict[Stored, str]:
    if not cells:
        return {}
    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    for value, pattern, _ in cells:
        cell = WriteOnlyCell(sheet, value)
        if isinstance(value, str):
            cell.data_type = "s"  # Even if it starts like a formula.
        # With the empty literal, openpyxl spells out a format that it would give only by number.
        cell.number_format = f'{pattern}""'
        sheet.append([cell, "end"])  # No row is empty, whatever the format shows.
    book.save(scratch := io.BytesIO())
    (block,) = anydoc.to_document(scratch.getvalue(), "xlsx").blocks
    rows: list[Any] = block.table.grid if block.table else []
    return {cell: _text(row[0].cell) for cell, row in zip(cells, rows, strict=True)}


def _text(cell: Any) -> str:
    return "".join(piece.text or "" for block in cell.blocks for piece in block.content).strip()
