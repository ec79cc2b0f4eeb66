"""Reads a `.dockerignore`, whose rules are not git's.

Each pattern counts from the top, the last that matches decides, and an exception can lie inside a
folder that is left out.
"""

import posixpath
import re
from pathlib import Path

from holodeck.config import read_text
from holodeck.messages.errors import ConfigError

_NAMES = (".dockerignore", ".containerignore")
_PIECE = re.compile(r"\*\*/?|\[\^?(?:\\.|[^\]\\])+\]|\\?.")
_WILDCARD = re.compile(r"[*?\[\\]")


class IgnoreRules:
    """Those of one folder. Names are relative to it, with `/`."""

    def __init__(self, folder: Path) -> None:
        self._last_first: list[tuple[re.Pattern[str], bool]] = []
        self.exceptions: set[str] = set()
        path = next((folder / name for name in _NAMES if (folder / name).is_file()), None)
        for number, line in enumerate(read_text(path).split("\n") if path else (), 1):
            if line.startswith("#") or not (typed := line.strip().removeprefix("!").strip()):
                continue
            is_exception = line.lstrip().startswith("!")
            # To Docker a backslash is an escape, but on Windows it parts folders. Both count.
            readings = {_cleaned(typed), _cleaned(typed.replace("\\", "/"))}
            try:
                rule = re.compile(f"(?:{'|'.join(map(_regex, readings))})(?:/.*)?", re.DOTALL)
            except re.error as error:
                raise ConfigError(f"{path}:{number}: this is no pattern: {error.msg}.") from None
            self._last_first.insert(0, (rule, is_exception))
            self.exceptions |= readings if is_exception else set()

    def leave_out(self, name: str) -> bool:
        return next((not keeps for rule, keeps in self._last_first if rule.fullmatch(name)), False)

    def may_keep_inside(self, name: str) -> bool:
        """If not, a folder that is left out need not be walked."""
        starts = (_WILDCARD.split(pattern)[0] for pattern in self.exceptions)
        return any(f"{name}/".startswith(start) or start.startswith(f"{name}/") for start in starts)


def _cleaned(pattern: str) -> str:
    return posixpath.normpath(pattern).lstrip("/")


def _regex(pattern: str) -> str:
    if re.fullmatch(r"\*\*(?!/)[^*?\[\\]*", pattern):
        return f".*{re.escape(pattern[2:])}"  # Here alone does `**` stand for a part of a name.
    pieces = _PIECE.findall(pattern)
    ending = ".*" if pieces[-1:] == ["**"] and pieces.pop() else ""
    return "".join(map(_piece_regex, pieces)) + ending


def _piece_regex(piece: str) -> str:
    if piece.startswith("**"):
        return "(?:.*/)?"
    if piece == "[":
        raise re.error("a [ is not closed")
    if piece.startswith("["):
        return "[" + piece[1:].replace("[", "\\[")
    return {"*": "[^/]*", "?": "[^/]"}.get(piece) or re.escape(piece[-1])
