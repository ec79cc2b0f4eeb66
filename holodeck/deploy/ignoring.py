"""Reads a `.dockerignore`, whose rules are not git's.

Each pattern counts from the top, the last that matches decides, and an exception can lie inside a
folder that is left out.
"""

import posixpath
import re
from pathlib import Path

from wcmatch import glob

from holodeck.config import read_text

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX


class IgnoreRules:
    """Those of one folder. Names are relative to it, with `/`."""

    def __init__(self, folder: Path) -> None:
        text = read_text(path) if (path := folder / ".dockerignore").is_file() else ""
        self._rules = [
            (_pattern(line.strip().removeprefix("!")), line.lstrip().startswith("!"))
            for line in text.split("\n")
            if line.strip() and not line.startswith("#")
        ]
        self._last_first = [
            (glob.compile([pattern, f"{pattern}/**"], flags=_FLAGS), is_exception)
            for pattern, is_exception in reversed(self._rules)
        ]

    def leave_out(self, name: str) -> bool:
        return next((not keeps for rule, keeps in self._last_first if rule.match(name)), False)

    def may_keep_inside(self, name: str) -> bool:
        """If not, a folder that is left out need not be walked."""
        starts = [pattern.split("/")[0] for pattern, is_exception in self._rules if is_exception]
        return glob.globmatch(name.split("/")[0], starts, flags=_FLAGS)


def _pattern(typed: str) -> str:
    """A backslash parts folders, as on Windows. Taken for an escape, it would let a secret in."""
    pattern = posixpath.normpath(typed.strip().replace("\\", "/")).lstrip("/")
    return re.sub(r"\*\*(?=[^/*])", "**/*", pattern)
