"""Reads a Word file as Markdown with anydoc, which numbers clauses as Word does."""

import io
import re
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

import anydoc
from lxml import etree

from holodeck.attachments.document import Part
from holodeck.attachments.jobs import Job, RefusalError
from holodeck.attachments.readers.omissions import Omissions

_TEXT = re.compile(r"word/(document|footnotes|endnotes|(?P<margin>header|footer))\d*\.xml")
_LEFT_OUT = {
    "{*}commentReference": "comments",
    "{*}del": "tracked deletions",
    "{*}blip": "pictures",
    "{*}OLEObject": "embedded objects",
}
_XML = etree.XMLParser(resolve_entities=False, huge_tree=True)


def read(job: Job, omissions: Omissions) -> Iterator[Part]:
    """anydoc would read hidden text and skip headers and footers, so these are seen to first."""
    margins: list[str] = []
    with ZipFile(io.BytesIO(job.data)) as source, ZipFile(shown := io.BytesIO(), "w") as copy:
        for name in dict.fromkeys(source.namelist()):
            content = source.read(name)
            if found := _TEXT.fullmatch(name):
                root = etree.fromstring(content, _XML)
                if _remove_hidden_text(root):
                    omissions.add("passages of hidden text")
                    content = etree.tostring(root)
                if found["margin"]:
                    margins += _lines(root)
                else:
                    for element in root.iter(*_LEFT_OUT):
                        omissions.add(_LEFT_OUT[f"{{*}}{etree.QName(element).localname}"])
            copy.writestr(name, content)
    try:
        body = anydoc.to_markdown_bytes(shown.getvalue(), "docx")
    except anydoc.ResourceLimitError as error:
        raise RefusalError(f"is too large to read: {error}", True) from None
    yield Part("\n\n".join([*dict.fromkeys(margins), body]))


def _remove_hidden_text(root: Any) -> bool:
    """Whether there was any."""
    removed = False
    for mark in list(root.iter("{*}vanish")):
        run = mark.getparent().getparent()
        is_on = not {"0", "false", "off"} & set(mark.attrib.values())
        if is_on and etree.QName(run).localname == "r" and run.find("{*}t") is not None:
            run.getparent().remove(run)
            removed = True
    return removed


def _lines(margin: Any) -> Iterator[str]:
    """The paragraphs of a header or a footer, but for bare page numbers."""
    for paragraph in margin.iter("{*}p"):
        pieces = paragraph.xpath(
            "(*|*/*)[local-name()='r']/*[local-name()='t' or local-name()='tab']"
        )
        line = "".join(piece.text or " " for piece in pieces).strip()
        if line and not line.isdigit():
            yield line
