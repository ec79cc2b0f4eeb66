"""Redacts a text, whether it is whole or comes in chunks."""

import re
import time
from collections.abc import Sequence
from functools import lru_cache, partial

from holodeck.personal_data.kinds import KINDS, REACH, TRIGGER, UNFINISHED, Find, Span
from holodeck.personal_data.patterns import Pattern, allowance, too_slow

_CONTEXT = 256
"""How far a pattern can look behind in a stream."""
_OPEN_BRACKET = re.compile(r"\[[\w -]{0,40}\Z")


class Redactor:
    """Where matches overlap, the one that begins first counts, and then the longer."""

    def __init__(self, kinds: Sequence[str], patterns: Sequence[tuple[str, str]]) -> None:
        self._has_kinds = bool(kinds)
        self._patterns = [Pattern(name, source) for name, source in patterns]
        own: list[tuple[str, Find]] = [(each.name, each.find) for each in self._patterns]
        if own:
            # A placeholder is replaced by itself, so that no pattern finds anything inside one.
            names = dict.fromkeys([*kinds, *(name for name, _ in patterns)])
            own[:0] = [(name, partial(_placeholder, f"[{name}]")) for name in names]
        self._own = own
        self._all = [(name, find) for name, find in KINDS.items() if name in kinds] + own

    def text(self, text: str, before: str = "") -> str:
        """`before` is what stands in front of it, such as its name, which may show what it is."""
        whole = before + text
        return self.between(whole, len(before), len(whole))[0]

    def between(self, text: str, start: int, stop: int) -> tuple[str, int]:
        """That part, redacted, and where it ends: past `stop`, if a match reaches beyond it."""
        if not (finders := self._all if TRIGGER.search(text, start) else self._own):
            return text[start:stop], stop
        if not any(ahead := [find(text, start) for _, find in finders]):
            return text[start:stop], stop
        pieces, deadline = [], time.thread_time() + allowance(text)
        while found := [(s[0], -s[1], n) for n, s in enumerate(ahead) if s and s[0] < stop]:
            begin, minus_end, number = min(found)
            pieces += [text[start:begin], f"[{(name := finders[number][0])}]"]
            start = -minus_end
            if self._patterns and time.thread_time() > deadline:
                raise too_slow(name)
            for n, span in enumerate(ahead):
                if span and span[0] < start:
                    ahead[n] = finders[n][1](text, start)
        return "".join(pieces) + text[start:stop], max(start, stop)

    def unfinished(self, text: str, start: int) -> int:
        """From where on more text could make a match, or change one."""
        first = len(text)
        if self._has_kinds and (found := UNFINISHED.search(text, max(start, first - REACH))):
            first = found.start()
        if self._patterns:
            first = min(first, *(each.unfinished(text, start) for each in self._patterns))
            if bracket := _OPEN_BRACKET.search(text, start):
                first = min(first, bracket.start())
        return max(first, start)


def _placeholder(placeholder: str, text: str, at: int) -> Span | None:
    return (begin, begin + len(placeholder)) if (begin := text.find(placeholder, at)) >= 0 else None


class Stream:
    """However a text is cut into chunks, what comes out is that text redacted as a whole."""

    def __init__(self, redactor: Redactor) -> None:
        self.has_matched = False
        self._redactor = redactor
        self._text = ""
        """The end of what has gone out, and from `_start` on what is held back."""
        self._start = 0
        self._unread: list[str] = []
        self._wanted = 0

    def feed(self, chunk: str) -> str:
        """As much as is certain by now."""
        if self._wanted > 0:
            self._unread.append(chunk)
            self._wanted -= len(chunk)
            return ""
        self._read(chunk)
        certain = self._take(self._redactor.unfinished(self._text, self._start))
        # To search a long held text again for each chunk would take quadratic time.
        self._wanted = (len(self._text) - self._start - 64) // 4
        return certain

    def flush(self) -> str:
        """The rest, now that the text has ended."""
        self._read("")
        rest = self._take(len(self._text))
        self._text, self._start, self._wanted = "", 0, 0
        return rest

    def _read(self, chunk: str) -> None:
        if self._unread:
            chunk = "".join(self._unread) + chunk
            self._unread.clear()
        if (gone := self._start - _CONTEXT) > _CONTEXT:
            self._text, self._start = self._text[gone:], _CONTEXT
        self._text += chunk

    def _take(self, stop: int) -> str:
        if (start := self._start) == stop:
            return ""
        certain, self._start = self._redactor.between(self._text, start, stop)
        self.has_matched |= certain != self._text[start : self._start]
        return certain


redactor_for = lru_cache(maxsize=64)(Redactor)
