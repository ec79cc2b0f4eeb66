"""Prepares texts and queries for SQLite's full-text search, in any script."""

import re
import unicodedata
from itertools import pairwise

MAX_PHRASES = 64

# Thai, Lao, Burmese, Khmer, Japanese and Chinese set no spaces between words, and Korean joins
# its particles on. Each of their characters is indexed as a word, and looked for in pairs.
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_PIECE = re.compile(rf"({_UNSPACED}+)|((?:(?!{_UNSPACED})[^\s\0\"'\u2019/])+)")


def indexed(text: str) -> str:
    return text if text.isascii() else re.sub(_UNSPACED, r" \g<0> ", _plain(text))


def phrases(query: str) -> list[str]:
    """The query's words, each quoted, so that none can be an operator. `A-17` stays together."""
    found = []
    for run, word in _PIECE.findall(_plain(query)):
        found += [" ".join(pair) for pair in pairwise(run)] or [run or word]
    return [f'"{phrase}"' for phrase in dict.fromkeys(found)][:MAX_PHRASES]


def _plain(text: str) -> str:
    """With ligatures, which PDFs are full of, and full-width letters as ordinary letters."""
    return unicodedata.normalize("NFKC", text).casefold()
