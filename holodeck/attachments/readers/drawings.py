"""Reads the shapes on a slide, on a sheet or in a Word file: text, tables, charts and diagrams."""

import re
from collections.abc import Callable, Iterator
from itertools import count

from holodeck.attachments.document import Rows
from holodeck.attachments.readers import tables
from holodeck.attachments.readers.numbering import numeral
from holodeck.attachments.readers.office import (
    Element,
    Member,
    equation,
    in_font,
    in_script,
    is_on,
    value,
)

LeaveOut = Callable[[str], None]

_NUMERALS = {"alphaLc": "lowerLetter", "alphaUc": "upperLetter"}
_NUMERALS |= {"romanLc": "lowerRoman", "romanUc": "upperRoman"}
_PUNCTUATION = {"ParenBoth": "({})", "ParenR": "{})", "Plain": "{}"}
_FIGURES = ("cat", "xVal", "val", "yVal", "bubbleSize")


def blocks(shape: Element, member: Member, leave_out: LeaveOut) -> Iterator[str]:
    """What a shape shows, or all the shapes in a group."""
    label = shape.find("*/cNvPr")
    if is_on(label, "hidden", "0"):
        leave_out("hidden shapes")
    elif shape.tag in ("txBody", "rich"):
        yield text(shape)
    elif shape.tag == "tbl":
        yield _table(shape)
    elif shape.tag in ("pic", "contentPart"):
        leave_out("pictures")
        yield f"![{label.get('descr')}]()" if label is not None and label.get("descr") else ""
    elif shape.tag == "graphicData" and shape.find("tbl") is None:
        yield graphic(shape, member, leave_out)
    else:
        for child in shape:
            yield from blocks(child, member, leave_out)


def graphic(data: Element, member: Member, leave_out: LeaveOut) -> str:
    """A chart or a diagram, which has a part of its own."""
    for link in data:
        if link.tag == "relIds" and (diagram := member.follow(link.get("link_dm"))):
            return "\n".join(filter(None, map(text, diagram.root.iterfind("ptLst/pt/t"))))
        if link.tag == "chart" and (chart := member.follow(link.get("link_id"))):
            return _chart(chart, leave_out)
    leave_out("embedded objects")
    return ""


def text(body: Element) -> str:
    lines, counts = [], dict[int, int]()
    for paragraph in body.iterfind("p"):
        if not (line := "".join(map(_piece, paragraph))).strip():
            continue
        depth = int(paragraph.xpath("string(pPr/@lvl)") or 0)
        counts = {level: number for level, number in counts.items() if level <= depth}
        inherited = body.find(f"lstStyle/lvl{depth + 1}pPr/buAutoNum")
        rule = next(paragraph.iterfind("pPr/buAutoNum"), inherited)
        if rule is None or paragraph.xpath("pPr/buNone | pPr/buChar"):
            counts.pop(depth, None)
        else:
            counts[depth] = counts.get(depth, -1) + 1
            line = f"{_label(int(rule.get('startAt', 1)) + counts[depth], rule.get('type'))} {line}"
        lines.append("  " * depth + line)
    return "\n".join(lines).strip()


def _piece(element: Element) -> str:
    if element.tag == "br":
        return "\n"
    if element.tag == "m":
        return f" {equation(element)} "
    piece = element.findtext("t") or ""
    if (style := element.find("rPr")) is None or not piece.strip():
        return piece
    piece = in_font(piece, style.xpath("string(latin/@typeface)"))
    symbols = style.xpath("string(sym/@typeface)")
    piece = re.sub("[\uf020-\uf0ff]", lambda symbol: in_font(symbol[0], symbols), piece)
    if height := float(style.get("baseline", "0").rstrip("%")):
        piece = in_script(piece, "^" if height > 0 else "_")
    return piece if style.get("strike", "noStrike") == "noStrike" else f"~~{piece}~~"


def _label(number: int, scheme: str) -> str:
    """A scheme is such as `romanLcParenR`."""
    form = next((form for name, form in _PUNCTUATION.items() if scheme.endswith(name)), "{}.")
    return form.format(numeral(number, _NUMERALS.get(scheme[:7], "")))


def _table(table: Element) -> str:
    rows: Rows = {}
    merges = []
    for top, row in enumerate(table.iterfind("tr")):
        for left, cell in enumerate(row.iterfind("tc")):
            is_covered = is_on(cell, "hMerge", "0") or is_on(cell, "vMerge", "0")
            if not is_covered and (content := " ".join(map(text, cell.iterfind("txBody")))):
                rows.setdefault(top, {})[left] = content
                width, height = int(cell.get("gridSpan", 1)), int(cell.get("rowSpan", 1))
                merges.append(tables.Area(left, top, left + width - 1, top + height - 1))
    return tables.as_csv(tables.spread(rows, merges))


def _chart(chart: Member, leave_out: LeaveOut) -> str:
    """Its titles, and the figures that were saved with it, a series to a row."""
    root = chart.root
    titles = [*map(text, root.iter("rich")), *root.xpath(".//title//v/text()")]
    for notes in chart.linked("chartUserShapes"):
        titles += blocks(notes.root, notes, leave_out)
    lines: list[dict[int, str]] = []
    categories: dict[int, str] = {}
    for series in root.iter("ser"):
        for figures in filter(lambda child: child.tag in _FIGURES, series):
            if figures.tag not in ("cat", "xVal"):
                lines.append({0: " ".join(series.xpath("tx//v/text()"))} | _points(figures))
            elif (points := _points(figures)) != categories:
                lines.append(categories := points)
    if not any(max(line, default=0) for line in lines):
        leave_out("charts' figures")
    table = tables.as_csv(dict(zip(count(), filter(None, lines))))
    return f"Chart: {'; '.join(filter(None, titles))}\n{table}"


def _points(figures: Element) -> dict[int, str]:
    """By column. An outer level of categories names only the first point of each group."""
    from holodeck.attachments.readers.number_formats import shown_in_chart  # It loads openpyxl.

    levels = [
        {int(point.get("idx")) + 1: point.findtext("v") or "" for point in level.iter("pt")}
        for level in figures.findall(".//lvl") or [figures]
    ]
    points, *outer = levels
    if (pattern := figures.findtext(".//formatCode")) is not None:
        is_1904 = value(figures.getroottree(), "date1904") in ("1", "true")
        points = dict(zip(points, shown_in_chart(points.values(), pattern, is_1904), strict=True))
    for level in outer:
        group = ""
        for column in sorted(points):
            points[column] = f"{(group := level.get(column, group))} {points[column]}"
    return points
