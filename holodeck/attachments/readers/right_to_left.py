"""Puts a PDF's line of Arabic or Hebrew in reading order, from where its glyphs stand.

PDFium's own order swaps the letters of a ligature, and can reverse a word, a range of numbers or
a phrase in Latin letters.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

LETTER = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")

_WORD_GAP = 0.17
"""As a share of the line's height."""
_IN_ORDER = re.compile("ل[\u0622\u0623\u0625\u0627]|الله")
"""Ligatures that some fonts name by one character, which PDFium spells out the right way round."""
# A glyph's kind is L or R for a letter, 9 for a digit, and a comma or % for what joins digits.
_KINDS = {"L": "L", "R": "R", "AL": "R", "EN": "9", "AN": "9", "CS": ","}
_LEFT_TO_RIGHT = re.compile(r"L(?:[^R]*[L9])?|%*9+(?:,9+)*%*|.")
_RIGHT_TO_LEFT = re.compile(r"R(?:[^L]*R)?|.")
_OPENING, _CLOSING = str.maketrans(")]}»", "([{«"), str.maketrans("([{«", ")]}»")


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float


class Glyph(NamedTuple):
    text: str
    box: Box


def in_reading_order(page: Iterable[Glyph]) -> str:
    lines: list[list[Glyph]] = []
    for is_break, group in groupby(page, lambda glyph: glyph.text in "\r\n"):
        if is_break:
            continue
        line = list(group)
        if lines and _goes_on(lines[-1], line):
            lines[-1] += line
        else:
            lines.append(line)
    return "\n".join(map(_line_in_order, lines))


def _goes_on(line: list[Glyph], rest: list[Glyph]) -> bool:
    """PDFium can take a vowel mark that is drawn higher or lower for the start of a line."""
    first, second = (
        next((box for text, box in part if LETTER.match(text) and text.isalpha()), None)
        for part in (line, rest)
    )
    return bool(first and second and first.bottom < (second.bottom + second.top) / 2 < first.top)


def _line_in_order(line: list[Glyph]) -> str:
    text = "".join(glyph.text for glyph in line)
    if not LETTER.search(text) or not _is_level(line):
        return text
    shown = _from_left_to_right(line)
    # Beside Arabic letters a hyphen or a percent sign is no part of a number. In Hebrew it is.
    is_arabic = any(unicodedata.bidirectional(letter) == "AL" for letter in text)
    table = _KINDS if is_arabic else _KINDS | {"ES": ",", "ET": "%"}
    kinds = "".join(table.get(unicodedata.bidirectional(glyph[0]), " ") for glyph in shown)

    def backwards(start: int, end: int) -> str:
        runs = [run.span() for run in _LEFT_TO_RIGHT.finditer(kinds, start, end)]
        return "".join("".join(shown[first:last]) for first, last in reversed(runs))

    starts_on_the_right = kinds.rstrip(" ,").endswith("R") and not kinds.startswith("L")
    if starts_on_the_right or kinds.count("R") >= kinds.count("L"):
        text = backwards(0, len(shown))
    else:
        text = "".join(backwards(*run.span()) for run in _RIGHT_TO_LEFT.finditer(kinds))
    # A bracket is drawn mirrored, and makers differ in which of the two they name.
    text = re.sub(r"(?<!\S)[)\]}»](?=\w)", lambda found: found[0].translate(_OPENING), text)
    return re.sub(r"(?<=\w)[(\[{«](?!\w)", lambda found: found[0].translate(_CLOSING), text).strip()


def _is_level(line: list[Glyph]) -> bool:
    """Text that runs up or down the page keeps PDFium's order."""
    lefts, bottoms, _, _ = zip(*(glyph.box for glyph in line), strict=True)
    return bool(max(lefts) - min(lefts) >= max(bottoms) - min(bottoms))


def _from_left_to_right(line: list[Glyph]) -> list[str]:
    """What a person sees: each ligature whole, each letter with its marks, and the spaces."""
    letters, marks = [], []
    for box, group in groupby(line, lambda glyph: glyph.box):
        text = "".join(glyph.text for glyph in group)
        if all(map(LETTER.match, text)) and not _IN_ORDER.fullmatch(text):
            text = text[::-1]
        if all(map(unicodedata.combining, text)):
            marks.append(Glyph(text, box))
        elif text.strip() or box.right > box.left:  # PDFium's own spaces have no place.
            letters.append(Glyph(text, box))
    letters.sort(key=lambda glyph: glyph.box.left + glyph.box.right)
    if not letters:
        return [mark.text for mark in marks]
    for text, box in marks:
        middle = (box.left + box.right) / 2
        under = min(bisect_left(letters, middle, key=lambda g: g.box.right), len(letters) - 1)
        letter, own = letters[under]
        both = own._replace(left=min(own.left, box.left), right=max(own.right, box.right))
        letters[under] = Glyph(letter + text, both)
    gap = _WORD_GAP * max(glyph.box.top - glyph.box.bottom for glyph in letters)
    shown, edge = [" "], letters[0].box.left
    for text, box in letters:
        if (text.isspace() or box.left - edge > gap) and shown[-1] != " ":
            shown.append(" ")
        if not text.isspace():
            shown.append(text)
        edge = max(edge, box.right)
    return shown[1:]
