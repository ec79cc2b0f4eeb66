"""What the protocols agree on about a history that a client holds: its limits, ids and calls."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from holodeck import File, InvalidRequestError, TooLargeError, TurnRecord
from transports.http.bodies import parse_json

MAX_NAMED_FILES = 100
"""A few bytes of id or URL can stand for megabytes, so a body's size does not bound them."""


def check_history(history: Sequence[Mapping[str, Any]]) -> None:
    files = (file for message in history for file in message.get("files", ()))
    if sum(not isinstance(file, File) for file in files) > MAX_NAMED_FILES:
        raise TooLargeError(f"A history names at most {MAX_NAMED_FILES} files by id or URL.")


def question_id(turn: TurnRecord) -> str:
    """The id of a turn's user message: its client's, if it came with one."""
    return (turn.message and turn.message.id) or f"{turn.id}-user"


def past_call(call_id: str, name: str, arguments: str, results: Mapping[str, str]) -> object:
    """A tool call of a client's history, as the runtime takes it."""
    try:
        parsed = msgspec.convert(parse_json(arguments.strip() or "{}"), dict[str, Any])
    except msgspec.DecodeError:
        raise InvalidRequestError(f"The arguments of {call_id!r} are not a JSON object.") from None
    return {"id": call_id, "name": name, "arguments": parsed, "result": results.get(call_id)}
