"""An agent's own patterns, which may be slow, and so run against a clock."""

import regex  # type: ignore[import-untyped]

from holodeck.messages.errors import InvalidRequestError
from holodeck.personal_data.kinds import Span

_SECONDS, _SECONDS_A_CHARACTER = 1.0, 10e-6


def too_slow(name: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"The pattern {name} in `redact` took too long over a text, which was therefore not let "
        "through."
    )


def allowance(text: str) -> float:
    """In seconds of CPU time, which a busy machine does not use up."""
    return _SECONDS + _SECONDS_A_CHARACTER * len(text)


class Pattern:
    def __init__(self, name: str, source: str) -> None:
        self.name = name
        self._whole = regex.compile(source, regex.MULTILINE)
        # This never matches, so a partial search tells where the pattern runs into a text's end.
        ending = "\n" if self._whole.flags & regex.VERBOSE else ""
        self._open = regex.compile(rf"(?>{source}{ending})\Z[\s\S]", self._whole.flags)
        # Such an assertion may fail at a text's very end, and hold with one character more.
        self._ends = (0, 1) if regex.search(r"\\[bBmM]|\(\?<?!", source) else (0,)

    def find(self, text: str, at: int) -> Span | None:
        try:
            found = self._whole.finditer(text, at, timeout=allowance(text))
            return next((each.span() for each in found if each[0]), None)
        except TimeoutError:
            raise too_slow(self.name) from None

    def look_ahead(self, text: str, at: int) -> tuple[int, bool]:
        """From where on more text could make or change a match, and whether there is one yet."""
        first, has_match, seconds = len(text), False, allowance(text)
        try:
            for short in self._ends:
                end = len(text) - short
                found = self._whole.search(text, at, end, partial=True, timeout=seconds)
                if found and not found.partial:
                    has_match = True
                    found = self._open.search(text, at, end, partial=True, timeout=seconds)
                if found:
                    first = min(first, found.start())
        except TimeoutError:
            raise too_slow(self.name) from None
        return first, has_match


def objection_to(source: str) -> str | None:
    """Why an agent file cannot have this pattern."""
    if "\b" in source:
        return "has a backspace, which is what \\b means in double quotes. Use single quotes."
    try:
        Pattern("", source)
    except (regex.error, ValueError, RecursionError) as error:
        return f"is not a regular expression: {error}."
    if regex.compile(source).flags & (regex.REVERSE | regex.POSIX):
        return "cannot have the flags r and p, which no stream can follow."
    return "matches an empty text. Use + in place of *." if regex.fullmatch(source, "") else None
