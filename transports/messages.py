"""What a new message from a user may hold, on every transport."""

import re

from holodeck import InvalidRequestError

MAX_MESSAGE_LENGTH = 10_000
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def check_text(text: str) -> None:
    if len(text) > MAX_MESSAGE_LENGTH:
        raise InvalidRequestError(
            f"The message is over {MAX_MESSAGE_LENGTH:,} characters, so it was not sent. "
            "Shorten it, or attach it as a file."
        )
    if _SURROGATE.search(text):
        raise InvalidRequestError("The message is not valid UTF-8, so it was not sent.")
    if control := _CONTROL.search(text):
        raise InvalidRequestError(
            f"The message holds a control character (U+{ord(control[0]):04X}), so it was not sent."
        )
