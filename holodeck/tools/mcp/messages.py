"""The streams to an MCP server, and what becomes of an answer that cannot be read."""

import re

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

Received = SessionMessage | Exception
Streams = tuple[MemoryObjectReceiveStream[Received], MemoryObjectSendStream[SessionMessage]]

CLOSED = (anyio.ClosedResourceError, anyio.BrokenResourceError)
EDGE = 200
"""An answer's id stands within this many characters of its start or its end."""

_ANSWER = re.compile(
    r'\{(?:"jsonrpc":"2.0",)?(?:"id":(\d+),)?(?:"jsonrpc":"2.0",)?"(?:result|error)"'
)
_LAST_ID = re.compile(r'"id":(\d+)(?:,"jsonrpc":"2.0")?\}$')


def refusal(message: str, reason: str) -> SessionMessage | None:
    """An error in place of the message if that is an answer, so that its call need not time out."""
    head, tail = ("".join(edge.split()) for edge in (message[:EDGE], message[-EDGE:]))
    answer = _ANSWER.match(head)
    if not answer or not (found := answer if answer[1] else _LAST_ID.search(tail)):
        return None
    text = f"The server answered, but the answer cannot be read: {reason}."
    error = types.ErrorData(code=types.PARSE_ERROR, message=text)
    return SessionMessage(
        types.JSONRPCMessage(types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error))
    )


def or_refusal(received: Received) -> Received:
    """What was received, or an error for the call whose answer was not JSON that can be parsed."""
    if not isinstance(received, ValidationError):
        return received
    mistake = received.errors(include_url=False)[0]
    if mistake["type"] != "json_invalid":
        return received
    text = mistake["input"]
    reason = "it nests too deeply" if "recursion" in mistake["msg"] else mistake["msg"]
    return (
        refusal(text if isinstance(text, str) else text.decode(errors="replace"), reason)
        or received
    )
