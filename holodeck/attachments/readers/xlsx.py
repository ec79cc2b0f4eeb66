"""Reads a workbook's visible sheets, each as CSV or as rows that carry their columns' names."""

import csv
import datetime
import io
from collections.abc import Iterable, Iterator
from statistics import multimode
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils import get_column_letter, range_boundaries

from holodeck.attachments.document import Part
from holodeck.attachments.jobs import Job, RefusalError
from holodeck.attachments.readers.cells import Cell, Merge, Row, visible_rows
from holodeck.attachments.readers.omissions import Omissions

_LEFT_OUT = {"comments": "comments", "drawing": "charts, pictures or text boxes"}
_SAMPLE_ROWS = 50


def read(job: Job, omissions: Omissions) -> Iterator[Part]:
    book = load_workbook(io.BytesIO(job.data), read_only=True, keep_links=False)
    wanted, length = job.selection.sheet, 0
    sheets = [sheet for sheet in book.worksheets if wanted in (None, sheet.title)]
    if not sheets:
        raise RefusalError(f"has no sheet {wanted!r}. It has: {', '.join(book.sheetnames)}")
    for sheet in sheets:
        if sheet.sheet_state != "visible" and not wanted:
            omissions.add("hidden sheets", sheet.title)
            continue
        for kind in _other_content(job.data, sheet):
            omissions.add(kind, f"sheet {sheet.title}")
        rows: list[Row] = []
        merges: list[Merge] = []
        for row in _within(visible_rows(sheet, omissions, merges), job.selection.range):
            job.check_length(length := length + sum(len(c.text) + 1 for c in row.cells.values()))
            rows.append(row)
        if rows and job.by_row:
            for cell in _repeat_merged_cells(rows, merges):
                job.check_length(length := length + len(cell.text) + 1)
            yield from _records(sheet.title, rows)
        elif rows:
            yield _table(sheet.title, rows)


def _other_content(data: bytes, sheet: Any) -> list[str]:
    with ZipFile(io.BytesIO(data)) as archive:
        path = get_rels_path(sheet._worksheet_path)
        links = get_dependents(archive, path) if path in archive.namelist() else []
    return [_LEFT_OUT[kind] for link in links if (kind := link.Type.split("/")[-1]) in _LEFT_OUT]


def _within(rows: Iterable[Row], area: str | None) -> Iterator[Row]:
    try:
        left, top, right, bottom = range_boundaries(area.strip()) if area else (None,) * 4
    except ValueError:
        raise RefusalError(f"has no range {area!r}. Write one like A1:C10") from None
    for number, cells in rows:
        if bottom and number > bottom:
            return
        if left and right:
            cells = {column: cell for column, cell in cells.items() if left <= column <= right}
        if cells and number >= (top or 0):
            yield Row(number, cells)


def _table(title: str, rows: list[Row]) -> Part:
    columns = sorted({column for row in rows for column in row.cells})
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    for _, cells in rows:
        last = max(cells)
        table.writerow(
            cells[each].text if each in cells else "" for each in columns if each <= last
        )
    return Part(f"## {title}\n\n{text.getvalue()}")


def _repeat_merged_cells(rows: list[Row], merges: list[Merge]) -> Iterator[Cell]:
    """A row has to say what stands beside it, such as its region. Yields each copy."""
    positions = {row.number: position for position, row in enumerate(rows)}
    for column, top, bottom in merges:
        if top in positions and (cell := rows[positions[top]].cells.get(column)):
            for position in range(positions[top] + 1, len(rows)):
                if rows[position].number > bottom:
                    break
                cells = rows[position].cells | {column: cell}
                rows[position] = Row(rows[position].number, dict(sorted(cells.items())))
                yield cell


def _records(title: str, rows: list[Row]) -> Iterator[Part]:
    """A title or a header is a part too, so a row that is mistaken for one is still found."""
    header = _header(rows[:_SAMPLE_ROWS])
    names: dict[int, Cell] = {}
    previous = rows[0]
    for row in rows:
        if row is header or _starts_a_table(row, previous):
            names, text = row.cells, _line(row)
        elif names:
            text = "\n".join(
                f"{names[column].text if column in names else get_column_letter(column)}: "
                + cell.text
                for column, cell in row.cells.items()
            )
        else:
            text = _line(row)
        if len(row.cells) > 1:
            previous = row
        yield Part(text, f"sheet {title}, row {row.number}", is_record=True)


def _header(rows: list[Row]) -> Row | None:
    """The row that names the columns, below any title or `label, value` lines."""
    usual = max(multimode(len(row.cells) for row in rows if len(row.cells) > 1), default=1)
    full = next(row for row in rows if len(row.cells) >= usual)
    above = rows[: rows.index(full)]
    if above and _has_names(last := above[-1]):
        unnamed = full.cells.keys() - last.cells.keys()
        # A header may leave its corner empty, or more if the row below it cannot be one.
        if unnamed == {min(full.cells)} or (not _has_names(full) and 2 * len(unnamed) < usual):
            return last
    return full if _has_names(full) else None


def _line(row: Row) -> str:
    return ", ".join(cell.text for cell in row.cells.values())


def _has_names(row: Row) -> bool:
    """Years and dates name columns too, unless the row is a label with its value."""
    others = [cell.value for cell in row.cells.values() if not isinstance(cell.value, str)]
    are_periods = all(isinstance(v, datetime.date) or v in range(1900, 2200) for v in others)
    return len(row.cells) > 1 and are_periods and len(others) != 1


def _starts_a_table(row: Row, previous: Row) -> bool:
    """After a gap, names stand in a column that held a number."""
    if row.number <= previous.number + 1 or not _has_names(row):
        return False
    numbers = [column for column, cell in previous.cells.items() if not isinstance(cell.value, str)]
    above = [row.cells[column] for column in numbers if column in row.cells]
    return bool(above) and all(isinstance(cell.value, str) for cell in above)
