"""Reads the records of CSV, JSON and JSON Lines files, each as one chunk."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import multimode
from typing import Any

from holodeck.config.schema import VectorstoreTool
from holodeck.messages.errors import ConfigError
from holodeck.messages.values import storable
from holodeck.tools.retrieval.chunk import Chunk, UnreadableError

Record = dict[str, str]

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 50
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


def from_csv(text: str, name: str, config: VectorstoreTool) -> list[Chunk]:
    wanted = {_key(field) for field in config.vector_field}
    given = (config.delimiter or "").replace("\\t", "\t")
    if len(given) > 1:
        raise ConfigError(f"The delimiter of {config.name} must be one character, not {given!r}.")
    delimiter = given or max(_DELIMITERS, key=lambda mark: _fit(text, mark, wanted))
    rows = list(_rows(text, delimiter, strict=True))
    if not rows:
        return []
    top = _header_row([cells for _, cells in rows[:_SAMPLE_ROWS]], wanted)
    if not wanted:
        _refuse_a_doubtful_header(rows, top)
    header = [cell or f"column {number}" for number, cell in enumerate(rows[top][1], 1)]
    if len({_key(field) for field in header}) < len(header):
        raise UnreadableError(f"names a column twice in its header, on line {rows[top][0]}")
    records = []
    for line, cells in rows[top + 1 :]:
        if len(cells) > len(header):
            raise UnreadableError(
                f"has {len(cells)} values on line {line}, and {len(header)} names in its header. "
                f"Quote each value that holds {delimiter!r}, or set `delimiter`"
            )
        records.append(dict(zip(header, cells, strict=False)))
    return _chunks(records, header, name, config)


def from_json(text: str, name: str, config: VectorstoreTool) -> list[Chunk] | None:
    """None for a document that holds no records, and is better split as a text."""
    value = _parse(text, 1)
    for step in (config.record_path or "").removeprefix("$").split("."):
        if not step:
            continue
        if not isinstance(value, dict) or step not in value:
            found = ", ".join(value) if isinstance(value, dict) else "none"
            raise ConfigError(
                f"{name} has no {step!r}, which the record_path of {config.name} names. "
                f"The keys there are: {found}."
            )
        value = value[step]
    if not isinstance(value, list) and not config.vector_field and not config.record_path:
        return None
    return _from_values(value if isinstance(value, list) else [value], name, config)


def from_json_lines(text: str, name: str, config: VectorstoreTool) -> list[Chunk]:
    lines = enumerate(text.split("\n"), 1)
    return _from_values((_parse(line, n) for n, line in lines if line.strip()), name, config)


def _rows(text: str, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The line and the cells of each row that holds something, without empty cells at its end."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise UnreadableError(f"is not valid CSV on line {reader.line_num}: {error}") from None


def _fit(text: str, delimiter: str, wanted: set[str]) -> tuple[bool, float]:
    """Greatest for the delimiter that finds the wanted fields, and then the most even table."""
    # It takes a tenth of a second to load, and most agents have no CSV.
    from clevercsv.detect_pattern import pattern_score
    from clevercsv.dialect import SimpleDialect

    sample = text[:100_000]
    rows = [cells for _, cells in islice(_rows(sample, delimiter, strict=False), _SAMPLE_ROWS)]
    header = rows[_header_row(rows, wanted)] if rows else []
    evenness = pattern_score(sample, SimpleDialect(delimiter, '"', ""))
    # A single column is read best by the delimiter that splits it least.
    return wanted <= set(map(_key, header)), evenness if len(header) > 1 else -evenness


def _header_row(rows: list[list[str]], wanted: set[str]) -> int:
    """The first row that is as wide as the table, since a title above it is narrower."""
    width = max(multimode(map(len, rows)))
    wide = [number for number, row in enumerate(rows) if len(row) >= width]
    return next((n for n in wide if wanted <= set(map(_key, rows[n]))), wide[0])


def _refuse_a_doubtful_header(rows: list[tuple[int, list[str]]], top: int) -> None:
    """Names may lie on two rows, and a header that leaves its last column unnamed is narrow."""
    header = rows[top][1]
    below = rows[top + 1][1] if top + 1 < len(rows) else []
    if top and len(rows[top - 1][1]) > 1 and _has_number(header):
        first = top - 1
    elif "" in header[1:] and len(below) == len(header) and all(below) and not _has_number(below):
        first = top
    else:
        return
    raise UnreadableError(
        f"could have its header on line {rows[first][0]} or on line {rows[first + 1][0]}. "
        "Name every column in one row, or set `vector_field`"
    )


def _has_number(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _parse(text: str, first_line: int) -> Any:
    try:
        return json.loads(text, parse_float=str, parse_int=str)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UnreadableError(f"is not valid JSON on line {line}: {error.msg}") from None


def _from_values(values: Iterable[Any], name: str, config: VectorstoreTool) -> list[Chunk]:
    records = [dict(_flatten(v if isinstance(v, dict) else {"value": v})) for v in values]
    fields = list(dict.fromkeys(field for record in records for field in record))
    return _chunks(records, fields, name, config) if records else []


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield storable(prefix + key), storable(_as_text(value)).strip()


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    if isinstance(value, str | None):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _chunks(
    records: list[Record], fields: list[str], name: str, config: VectorstoreTool
) -> list[Chunk]:
    def resolve(setting: str, wishes: Iterable[str]) -> list[str]:
        """A wish names a field in any case, or an object with all the fields inside it."""
        resolved = []
        for wish in wishes:
            if not (found := [f for f in fields if f"{_key(f)}.".startswith(f"{_key(wish)}.")]):
                raise ConfigError(
                    f"{name} has no field {wish!r}, which the {setting} of {config.name} names. "
                    f"Its fields are: {', '.join(fields[:50])}."
                )
            resolved += found
        return resolved

    searched = resolve("vector_field", config.vector_field)
    naming = resolve("id_field", [config.id_field] if config.id_field else [])
    shown = fields
    if searched and config.meta_fields is not None:
        shown = list(dict.fromkeys(searched + resolve("meta_fields", config.meta_fields)))

    chunks = []
    for number, record in enumerate(filter(lambda record: any(record.values()), records), 1):
        text = "\n".join(f"{field}: {record[field]}" for field in shown if record.get(field))
        content = "\n".join(filter(None, map(record.get, searched))) if searched else text
        if content:
            label = " ".join(filter(None, map(record.get, naming))) or number
            chunks.append(Chunk(f"record {label}", text, content))
    return chunks


def _key(field: str) -> str:
    return field.strip().casefold()
