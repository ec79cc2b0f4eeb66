"""The journal's format: each batch is a JSON array of these records. Fields are only ever added."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct

from holodeck.messages.events import TextChunk, ToolFinished, ToolStarted, ToolSuspended, TurnEnded
from holodeck.messages.values import Answer, Message


class TurnAccepted(Struct, frozen=True, omit_defaults=True, tag="turn_accepted"):
    turn_id: str
    parent: str
    message: Message | None = None
    answers: tuple[Answer, ...] = ()
    request_id: str | None = None


class BackendSaved(Struct, frozen=True, tag="backend_saved"):
    """A backend's checkpoint, which only that backend can read."""

    turn_id: str
    data: Raw


class Cleared(Struct, frozen=True, tag="cleared"):
    """The conversation starts over. Earlier turns stay, so that their request ids do."""


TurnEvent = TextChunk | ToolStarted | ToolSuspended | ToolFinished | TurnEnded
Record = TurnAccepted | TurnEvent | BackendSaved | Cleared

_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(list[Record])


def encode(records: Sequence[Record]) -> bytes:
    return _encoder.encode(records)


def decode(body: bytes) -> list[Record]:
    return _decoder.decode(body)
