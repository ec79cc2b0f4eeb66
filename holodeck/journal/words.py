"""Splits text into the words by which it is found, the same way for every store.

Case, accents and the vowel marks of Arabic and Hebrew are ignored. Where a script puts no space
between words, or joins particles to them, every short run of letters counts as a word.
"""

import unicodedata
from collections.abc import Iterator, Sequence

import regex  # type: ignore[import-untyped]

LONGEST_WORD = 40
SHORTEST_PREFIX = 3

_IGNORED = regex.compile(
    r"[\u0300-\u036f\u0640\p{Cf}\p{Variation_Selector}[\p{M}&&[\p{scx=Arab}\p{scx=Hebr}]]]+",
    regex.V1,
)
# The more a letter says, the shorter a run can be.
_IN_PAIRS = r"[[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{scx=Hang}]&&[\p{L}\p{Nl}]]"
_IN_THREES = r"[[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Arabic}\p{Hebrew}]&&[\p{L}\p{M}]]"
_SPACED = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_IN_PAIRS}--{_IN_THREES}]"
_RUN = regex.compile(f"(?P<pairs>{_IN_PAIRS}+)|(?P<threes>{_IN_THREES}+)|{_SPACED}+", regex.V1)
_LETTER = regex.compile(r".\p{M}{0,4}")
_ASCII_WORD = regex.compile(r"[a-z0-9]+")


def words_of(text: str) -> set[str]:
    """All that a text can be found by."""
    if text.isascii():  # Several times as fast.
        return {word[:LONGEST_WORD] for word in _ASCII_WORD.findall(text.lower())}
    words: set[str] = set()
    for run, size in _runs(text):
        if not size:
            words.add(run[:LONGEST_WORD])
        for length in range(1, size + 1):
            words.update(_pieces(_LETTER.findall(run), length))
    return words


def sought(query: str) -> tuple[list[str], list[str]]:
    """The words that a text must have to match, and the beginnings of words."""
    words: set[str] = set()
    prefixes: set[str] = set()
    for run, size in _runs(query):
        if size:
            letters = _LETTER.findall(run)
            words.update(_pieces(letters, min(size, len(letters))))
        elif len(run) < SHORTEST_PREFIX:
            words.add(run)
        else:
            prefixes.add(run[:LONGEST_WORD])
    return sorted(words), sorted(prefixes)


def _runs(text: str) -> Iterator[tuple[str, int]]:
    """Each with the length of its pieces, or 0 if it is one word."""
    plain = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    plain = unicodedata.normalize("NFC", plain.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i"))
    for run in _RUN.finditer(plain):
        yield run[0], {"pairs": 2, "threes": 3, None: 0}[run.lastgroup]


def _pieces(letters: Sequence[str], length: int) -> Iterator[str]:
    return map("".join, zip(*(letters[start:] for start in range(length)), strict=False))
