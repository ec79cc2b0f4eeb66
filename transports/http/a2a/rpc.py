"""JSON-RPC's envelopes, and the errors that A2A puts in them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from holodeck import HoloDeckError
from holodeck.hosting import MAX_ID_LENGTH
from transports.failures import client_message

Id = Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | int | None

_CODES = {
    "INVALID_REQUEST": -32600,
    "METHOD_NOT_FOUND": -32601,
    "INVALID_PARAMS": -32602,
    "INTERNAL_ERROR": -32603,
    "PARSE_ERROR": -32700,
    "TASK_NOT_FOUND": -32001,
    "TASK_NOT_CANCELABLE": -32002,
    "PUSH_NOTIFICATION_NOT_SUPPORTED": -32003,
    "UNSUPPORTED_OPERATION": -32004,
    "CONTENT_TYPE_NOT_SUPPORTED": -32005,
    "VERSION_NOT_SUPPORTED": -32009,
}
_REASONS = {
    "invalid_request": "INVALID_PARAMS",
    "invalid_file": "CONTENT_TYPE_NOT_SUPPORTED",
    "not_found": "TASK_NOT_FOUND",
    "already_decided": "UNSUPPORTED_OPERATION",
}
"""What A2A calls those of the runtime's errors that it has a name for."""


class RpcRequest(Struct):
    """`method` is one of A2A's, such as `SendMessage`."""

    jsonrpc: Literal["2.0"]
    id: Id
    method: str
    params: dict[str, Any] = {}


class RpcResult(Struct, tag_field="jsonrpc", tag="2.0"):
    id: Id
    result: Any


class RpcFailure(Struct, tag_field="jsonrpc", tag="2.0"):
    id: Id
    error: dict[str, Any]


class RpcError(HoloDeckError):
    """An error that A2A defines."""

    code = "invalid_request"

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def reason_of(error: HoloDeckError) -> str | None:
    return error.reason if isinstance(error, RpcError) else _REASONS.get(error.code)


def failure(id: Id, error: HoloDeckError) -> RpcFailure:
    reason = reason_of(error) or "INTERNAL_ERROR"
    info = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": reason,
        "domain": "a2a-protocol.org",
    }
    return RpcFailure(
        id, {"code": _CODES[reason], "message": client_message(error), "data": [info]}
    )
