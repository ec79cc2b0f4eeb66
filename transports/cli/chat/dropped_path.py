"""Reads the path of a file to attach, as it was typed or dropped on the terminal."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from holodeck import InvalidFileError


def attachment_path(typed: str) -> Path:
    """The file that is named plainly, or quoted or escaped as by dropping it on a terminal."""
    if not typed:
        raise InvalidFileError("Name the file to attach: /attach PATH")
    readings = [typed]
    with suppress(ValueError):
        readings.append(" ".join(shlex.split(typed)))
    for reading in readings:
        # Unlike those of `Path`, these do not raise for an unknown user or an overlong name.
        if os.path.isfile(path := os.path.expanduser(reading)):  # noqa: PTH111, PTH113
            return Path(path)
    raise InvalidFileError(f"{typed} is not a file.")
