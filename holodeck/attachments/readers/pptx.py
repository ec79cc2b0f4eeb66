"""Reads a presentation slide by slide with python-pptx, each from its top to its bottom."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

from pptx import Presentation
from pptx.shapes.graphfrm import GraphicFrame
from pptx.shapes.group import GroupShape
from pptx.shapes.picture import Picture

from holodeck.attachments.document import Part
from holodeck.attachments.jobs import Job
from holodeck.attachments.readers.omissions import Omissions


def read(job: Job, omissions: Omissions) -> Iterator[Part]:
    slides = list(Presentation(io.BytesIO(job.data)).slides)
    for number in job.page_numbers(len(slides)):
        slide, location = slides[number - 1], f"slide {number}"
        if slide.element.get("show") in ("0", "false") and not job.selection.pages:
            omissions.add("hidden slides", location)
            continue
        if any(link.reltype.endswith("/comments") for link in slide.part.rels.values()):
            omissions.add("comments", location)
        # python-pptx lists no shape that has a fallback for older programs.
        if slide.shapes.element.xpath("*[local-name()='AlternateContent']"):
            omissions.add("equations or other objects", location)
        title = slide.shapes.title
        heading = " ".join(title.text.split()) if title else ""
        body = _blocks([shape for shape in slide.shapes if shape != title], omissions, location)
        blocks = [heading and f"# {heading}", *body, _notes(slide)]
        yield Part("\n\n".join(filter(None, blocks)), location)


def _blocks(shapes: Iterable[Any], omissions: Omissions, location: str) -> Iterator[str]:
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        label = shape.element.xpath("*/p:cNvPr")[0]
        if label.get("hidden") in ("1", "true"):
            omissions.add("hidden shapes", location)
        elif isinstance(shape, GroupShape):
            yield from _blocks(shape.shapes, omissions, location)
        elif shape.has_text_frame:
            yield _text(shape.text_frame)
        elif isinstance(shape, Picture):
            omissions.add("pictures", location)
            yield f"![{description}]()" if (description := label.get("descr")) else ""
        elif isinstance(shape, GraphicFrame):
            if shape.has_table:
                yield _table([cell.text for cell in row.cells] for row in shape.table.rows)
            elif shape.has_chart and (chart := _chart(shape.chart)):
                yield chart
            else:
                omissions.add("diagrams or embedded objects", location)


def _text(frame: Any) -> str:
    lines = ("  " * paragraph.level + paragraph.text for paragraph in frame.paragraphs)
    return "\n".join(lines).replace("\v", "\n").strip()


def _notes(slide: Any) -> str:
    frame = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    return f"Speaker's notes: {text}" if frame and (text := _text(frame)) else ""


def _chart(chart: Any) -> str:
    """Its title and its figures, or nothing for a kind that has no table of them."""
    rows: list[list[object]] = []
    try:
        for plot in chart.plots:
            if not (categories := [" ".join(each) for each in plot.categories.flattened_labels]):
                return ""
            rows += [["", *categories], *([each.name, *each.values] for each in plot.series)]
    except (ValueError, NotImplementedError):  # python-pptx knows only the common kinds.
        return ""
    title = chart.chart_title.text_frame.text if chart.has_title else ""
    return f"Chart: {title}\n{_table(rows)}"


def _table(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().replace("\v", " ").rstrip()
