"""Previews a long workbook without reading its cells: each sheet's size and first rows.

Values are as they are stored, and not as Excel shows them, since that is what code will find.
"""

import io
from collections.abc import Iterator
from typing import Any

from openpyxl import load_workbook

from holodeck.attachments import previews
from holodeck.attachments.document import Part
from holodeck.attachments.jobs import Job
from holodeck.attachments.readers.omissions import Omissions

_MOST_CHARACTERS = 2 * previews.LONGEST_WHOLE_TABLE


def read(job: Job, omissions: Omissions) -> Iterator[Part]:
    book = load_workbook(io.BytesIO(job.data), read_only=True, data_only=True, keep_links=False)
    length = 0
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            omissions.add("hidden sheets", sheet.title)
        elif length > _MOST_CHARACTERS:
            omissions.add("further sheets", sheet.title)
        elif filled_rows := _filled_rows(sheet):
            text = f"## {sheet.title}\n{previews.of_table(_sample(sheet), filled_rows)}"
            length += len(text)
            yield Part(text)


def _sample(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # Some programs state a wrong size.
    rows = []
    for values in sheet.iter_rows(max_row=previews.SAMPLE_ROWS, values_only=True):
        rows.append(row := ["" if value is None else str(value) for value in values])
        while row and not row[-1]:
            row.pop()
    while rows and not rows[-1]:
        rows.pop()
    return rows


def _filled_rows(sheet: Any) -> int:
    """Those that hold a value or a text. To parse a million rows would take minutes."""
    count, rest = 0, b""
    with sheet._get_source() as source:
        while chunk := source.read(1 << 20):
            *rows, rest = (rest + chunk).split(b"row>")
            count += sum(b"v>" in row or b"is>" in row for row in rows)
    return count
