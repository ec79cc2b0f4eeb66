"""What the protocols agree on about a history that a client holds: its limits, ids and calls."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from holodeck import File, InvalidRequestError, TooLargeError, TurnRecord
from transports.http.bodies import parse_json

MAX_NAMED_FILES = 100
"""A few bytes of id or URL can stand for megabytes, so a body's size does not bound them."""
MAX_MESSAGES = 10_000
MAX_HISTORY_BYTES = 16 << 20
MAX_CONTEXT_CHARACTERS = 1_000_000


def check_history(history: Sequence[Mapping[str, Any]]) -> None:
    if len(history) > MAX_MESSAGES:
        raise TooLargeError(f"A history has at most {MAX_MESSAGES:,} messages.")
    files = (file for message in history for file in message.get("files", ()))
    if sum(not isinstance(file, File) for file in files) > MAX_NAMED_FILES:
        raise TooLargeError(f"A history names at most {MAX_NAMED_FILES} files by id or URL.")
    if len(msgspec.json.encode([{**each, "files": ()} for each in history])) > MAX_HISTORY_BYTES:
        raise TooLargeError(f"A history takes at most {MAX_HISTORY_BYTES >> 20} MB without files.")


def joined_context(texts: Iterable[str]) -> str:
    """What a client tells the model beside the conversation, for one run."""
    if len(context := "\n\n".join(texts)) > MAX_CONTEXT_CHARACTERS:
        raise TooLargeError(
            f"System messages and context take at most {MAX_CONTEXT_CHARACTERS:,} characters."
        )
    return context


def files_of_result(call_ids: str) -> str:
    """The text of the user's message that carries the files of a client's tool result."""
    return f"These files are part of the result of {call_ids}."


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
