"""Reads a PDF page by page with PDFium, with the values of its form beside their labels."""

import ctypes
import math
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from pypdfium2 import PdfDocument, PdfiumError, raw

from holodeck.attachments.document import Part
from holodeck.attachments.jobs import Job, RefusalError
from holodeck.attachments.readers.omissions import Omissions

_CLEANED = str.maketrans({"\r": "", "\0": "", "\x02": "\ufffe"})
_BROKEN_WORD = re.compile(r"\b(\w*+)\ufffe(\w*)")
"""PDFium joins a word that a hyphen broke across two lines, and marks the place."""
_CAPTION_CHARACTERS = 200
"""A scanner's stamp or a page number is text too, but no more than this."""


class _Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float


def read(job: Job, omissions: Omissions) -> Iterator[Part]:
    with _opened(job.data) as pdf:
        pdf.init_forms()
        if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
            omissions.add("XFA form fields")
        if pdf.count_attachments():
            omissions.add("attached files")
        for number in job.page_numbers(len(pdf)):
            location = f"page {number}"
            with closing(pdf[number - 1]) as page:
                fields: list[tuple[_Box, str]] = []
                for annotation in _annotations(page):
                    if raw.FPDFAnnot_GetSubtype(annotation) == raw.FPDF_ANNOT_WIDGET:
                        fields += _field(pdf.formenv, annotation)
                    elif _is_comment(annotation):
                        omissions.add("comments", location)
                text = _rejoined(_text(page.get_textpage(), fields).translate(_CLEANED)).strip()
                if len(text) < _CAPTION_CHARACTERS and _is_picture(page, has_text=bool(text)):
                    omissions.add("scanned pages or pictures", location)
            yield Part(text, location)


def _opened(data: bytes) -> Any:
    try:
        return PdfDocument(data)
    except PdfiumError as error:
        if error.err_code == raw.FPDF_ERR_PASSWORD:
            raise RefusalError("has a password. Save a copy without one") from None
        raise


def _annotations(page: Any) -> Iterator[Any]:
    """Those that a viewer shows."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        if not raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN:
            yield annotation
        raw.FPDFPage_CloseAnnot(annotation)


def _is_comment(annotation: Any) -> bool:
    is_link = raw.FPDFAnnot_GetSubtype(annotation) == raw.FPDF_ANNOT_LINK
    return not is_link and bool(_string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"))


def _is_picture(page: Any, *, has_text: bool) -> bool:
    """Whether a page with little or no text shows something else."""
    if not has_text:
        return bool(raw.FPDFPage_CountObjects(page))
    images = (_Box(*image.get_bounds()) for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((box.right - box.left) * (box.top - box.bottom) for box in images)
    return bool(covered > math.prod(page.get_size()) / 3)


def _field(form: Any, widget: Any) -> Iterator[tuple[_Box, str]]:
    """Where a form's field is and what it shows, unless it shows no value."""
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        # LibreOffice can name a state that has no picture, which PDFium takes for unchecked.
        is_on = _string(raw.FPDFAnnot_GetStringValue, widget, b"AS") not in ("", "Off")
        value = "x" if is_on or raw.FPDFAnnot_IsChecked(form, widget) else " "
    elif kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
        value = ", ".join(
            _string(raw.FPDFAnnot_GetOptionLabel, form, widget, index)
            for index in range(raw.FPDFAnnot_GetOptionCount(form, widget))
            if raw.FPDFAnnot_IsOptionSelected(form, widget, index)
        ) or _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)
    elif kind == raw.FPDF_FORMFIELD_TEXTFIELD and not (
        raw.FPDFAnnot_GetFormFieldFlags(form, widget) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
    ):
        value = _string(raw.FPDFAnnot_GetFormFieldValue, form, widget).replace("\r", "\n")
    else:
        return
    if value and raw.FPDFAnnot_GetRect(widget, rect := raw.FS_RECTF()):
        bottom, top = sorted((rect.bottom, rect.top))
        yield _Box(rect.left, bottom, rect.right, top), value


def _string(getter: Callable[..., int], *arguments: object) -> str:
    """PDFium tells a string's size first, and then fills a buffer with its UTF-16."""
    buffer = ctypes.create_string_buffer(size := getter(*arguments, None, 0))
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")


def _text(page: Any, fields: list[tuple[_Box, str]]) -> str:
    """The page's text, with each value in brackets at the place of its field."""
    if not fields:
        return str(page.get_text_range())
    letters = [chr(raw.FPDFText_GetUnicode(page, index)) for index in range(page.count_chars())]
    boxes = {
        index: _Box(*page.get_charbox(index, loose=True))
        for index, letter in enumerate(letters)
        if not letter.isspace()
    }
    before, after = [""] * (len(letters) + 1), [""] * (len(letters) + 1)
    for field, value in sorted(fields, key=lambda each: (-round(each[0].top), each[0].left)):
        index = min(boxes, key=lambda index: _distance(field, boxes[index]), default=0)
        if boxes and boxes[index].left >= field.right and _is_level(field, boxes[index]):
            before[index] += f"[{value}] "
        else:
            while index + 1 in boxes:  # No word is cut in two.
                index += 1
            after[index] += f" [{value}]"
    text = "".join(map("".join, zip(before, [*letters, ""], after, strict=True)))
    # PDFium gives a character beyond the basic plane as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _rejoined(text: str) -> str:
    """The hyphen stays in `A-17`, and in a word that has it elsewhere on the page."""
    hyphenated = set(re.findall(r"\b\w++-\w+", text.lower())) if "\ufffe" in text else ()

    def joined(found: re.Match[str]) -> str:
        start, end = found.groups()
        is_own = f"{start}-{end}".lower() in hyphenated or end[:1].isdigit()
        is_own |= start[-1:].islower() and end[:1].isupper()
        return f"{start}-{end}" if is_own else start + end

    return _BROKEN_WORD.sub(joined, text).replace("\ufffe", "")


def _is_level(field: _Box, letter: _Box) -> bool:
    return field.bottom <= (letter.bottom + letter.top) / 2 <= field.top


def _distance(field: _Box, letter: _Box) -> tuple[int, float]:
    """Least for the label: to the left of its field, or else to the right, or else above."""
    if not _is_level(field, letter):
        rank = 2 if letter.top > field.top else 3
        return rank, math.hypot(letter.right - field.right, 20 * (letter.bottom - field.top))
    if letter.left < field.left:
        return 0, field.left - letter.right
    return 1, letter.left - field.right
