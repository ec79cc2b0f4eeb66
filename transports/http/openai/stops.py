"""Ends a reply's text at the first of a request's `stop` sequences."""

from collections.abc import Sequence


class Stops:
    """Takes the text in pieces, and holds back what may be the start of a sequence."""

    def __init__(self, sequences: str | Sequence[str] | None) -> None:
        listed = [sequences] if isinstance(sequences, str) else sequences or ()
        self._sequences = [each for each in listed if each]
        self._longest = max(map(len, self._sequences), default=1)
        self._held = ""
        self._has_stopped = False

    def cut(self, piece: str, *, is_last: bool) -> str:
        """What may be sent now."""
        if self._has_stopped:
            return ""
        text = self._held + piece
        if found := [at for each in self._sequences if (at := text.find(each)) >= 0]:
            self._has_stopped = True
            return text[: min(found)]
        end = len(text) if is_last else max(0, len(text) - self._longest + 1)
        self._held = text[end:]
        return text[:end]
