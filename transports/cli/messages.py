"""What the terminal takes as a message, and as the path of a file to attach."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from holodeck import InvalidFileError, InvalidRequestError

MAX_LENGTH = 10_000


def check_message(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise InvalidRequestError(
            f"That message is over {MAX_LENGTH:,} characters, so it was not sent. "
            "Shorten it, or save it as a file and use /attach."
        )
    if re.search("[\ud800-\udfff]", text):
        raise InvalidRequestError("That message is not valid UTF-8, so it was not sent.")
    if control := re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", text):
        raise InvalidRequestError(
            f"That message holds a control character (U+{ord(control[0]):04X}), so it was not sent."
        )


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
