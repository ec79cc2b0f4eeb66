"""Reads a folder in which another process is at work."""

import os
from contextlib import suppress
from pathlib import Path


def files_in(folder):
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):  # Claude's lock files come and go.
                if path.is_file():
                    found[str(path)] = path.read_bytes() or b"-"
    return found
