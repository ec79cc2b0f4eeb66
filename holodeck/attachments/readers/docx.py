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
_EXPONENT = re.compile(r"[-+\u2212]?\d+")
_RAISED = str.maketrans("0123456789+-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")


def read(job: Job, omissions: Omissions) -> Iterator[Part]:
    """anydoc would read hidden text, skip headers and footers, and give 10² as 102."""
    margins: list[str] = []
    with ZipFile(io.BytesIO(job.data)) as source, ZipFile(shown := io.BytesIO(), "w") as copy:
        hidden_styles = _hidden_styles(source)
        for name in dict.fromkeys(source.namelist()):
            content = source.read(name)
            if found := _TEXT.fullmatch(name):
                root = etree.fromstring(content, _XML)
                if _remove_hidden_text(root, hidden_styles):
                    omissions.add("passages of hidden text")
                _raise_exponents(root)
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


def _attribute(element: Any, name: str = "val") -> str | None:
    """Strict and ordinary files differ in their namespace, so the element's own is used."""
    return (
        None if element is None else element.get(etree.QName(etree.QName(element).namespace, name))
    )


def _hides(run_or_style: Any) -> bool | None:
    """None if it does not say."""
    mark = run_or_style.find("{*}rPr/{*}vanish")
    return None if mark is None else _attribute(mark) not in ("0", "false", "off")


def _hidden_styles(source: ZipFile) -> set[str | None]:
    if "word/styles.xml" not in source.namelist():
        return set()
    styles = etree.fromstring(source.read("word/styles.xml"), _XML).findall("{*}style")
    hidden: set[str | None] = set()
    found = [style for style in styles if _hides(style)]
    while names := {_attribute(style, "styleId") for style in found} - hidden - {None}:
        hidden |= names
        heirs = (style for style in styles if _attribute(style.find("{*}basedOn")) in names)
        found = [style for style in heirs if _hides(style) is None]
    return hidden


def _remove_hidden_text(root: Any, hidden_styles: set[str | None]) -> bool:
    """Whether there was any."""
    removed = False
    for paragraph in list(root.iter("{*}p")):
        inherited = _attribute(paragraph.find("{*}pPr/{*}pStyle")) in hidden_styles
        for run in list(paragraph.iter("{*}r")):
            if (is_hidden := _hides(run)) is None:
                is_hidden = inherited or _attribute(run.find("{*}rPr/{*}rStyle")) in hidden_styles
            if is_hidden and run.find("{*}t") is not None:
                run.getparent().remove(run)
                removed = True
    return removed


def _raise_exponents(root: Any) -> None:
    for mark in root.iter("{*}vertAlign"):
        if _attribute(mark) == "superscript":
            for piece in mark.getparent().getparent().iterfind("{*}t"):
                if _EXPONENT.fullmatch((piece.text or "").strip()):
                    piece.text = piece.text.translate(_RAISED)


def _lines(margin: Any) -> Iterator[str]:
    """The paragraphs of a header or a footer, but for bare page numbers."""
    for paragraph in margin.iter("{*}p"):
        pieces = paragraph.xpath(
            "(*|*/*)[local-name()='r']/*[local-name()='t' or local-name()='tab']"
        )
        line = "".join(piece.text or " " for piece in pieces).strip()
        if line and not line.isdigit():
            yield line
