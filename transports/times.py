"""Reads a time that a user has typed."""

import re
from datetime import UTC, datetime

from holodeck import InvalidRequestError


def seconds_of(since: str) -> float:
    """Without an offset, it is UTC."""
    try:
        # A URL's query turns the + of an offset into a space.
        moment = datetime.fromisoformat(re.sub(r"(T[\d:.]+) ", r"\1+", since))
    except ValueError:
        raise InvalidRequestError(
            "since must be a date or a time, such as 2027-01-31 or 2027-01-31T09:00:00Z."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
