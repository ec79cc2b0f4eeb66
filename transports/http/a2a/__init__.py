"""The routes of A2A 1.0, over JSON-RPC. A context is a conversation."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from blacksheep import Response
from msgspec import Struct, field

from holodeck import HoloDeckError, InvalidRequestError
from transports.failures import reported
from transports.http.a2a import methods, wire
from transports.http.a2a.card import card_response
from transports.http.a2a.rpc import (
    Id,
    RpcError,
    RpcFailure,
    RpcRequest,
    RpcResult,
    failure,
    reason_of,
)
from transports.http.a2a.updates import Updates
from transports.http.bodies import read_json
from transports.http.operations import Exchange, Operation, json_response
from transports.http.streams import EventStream

_JSON_TYPE = re.compile(r"application/(\S+\+)?json")
_CURLS_DEFAULT_TYPE = "application/x-www-form-urlencoded"


class _Query(Struct):
    version: str = field(default="", name="A2A-Version")


def operations(*, secured: bool) -> list[Operation]:
    async def read_card(exchange: Exchange) -> Response:
        """Read the agent's A2A card."""
        return card_response(exchange, secured=secured)

    return [
        Operation(
            "GET",
            "/.well-known/agent-card.json",
            read_card,
            replies={200: dict[str, Any], 304: None},
            needs_key=False,
        ),
        Operation(
            "POST",
            "/a2a",
            call,
            body=RpcRequest,
            example={"jsonrpc": "2.0", "id": 1, "method": "ListTasks"},
            replies={200: RpcResult | RpcFailure, 400: RpcFailure},
            events={},
            errors=(409, 413, 429, 503),
        ),
    ]


async def call(exchange: Exchange) -> Response:
    """Call a method of A2A 1.0.

    A task goes on if its client leaves. An error that A2A has no code for is a problem, as on any
    other route.
    """
    try:
        request = await _read(exchange)
    except RpcError as error:
        return json_response(failure(None, error), 400)
    try:
        result = await _dispatch(exchange, request)
    except HoloDeckError as error:
        if not reason_of(error):
            raise
        return json_response(failure(request.id, error))
    if isinstance(result, AsyncGenerator):
        return EventStream(_frames(request.id, result))
    return json_response(RpcResult(request.id, result))


async def _read(exchange: Exchange) -> RpcRequest:
    label = (exchange.header(b"content-type") or "application/json").partition(";")[0]
    is_json = bool(_JSON_TYPE.fullmatch(label := label.strip().lower()))
    if not is_json and label != _CURLS_DEFAULT_TYPE:
        raise RpcError("CONTENT_TYPE_NOT_SUPPORTED", "Content-Type must be application/json.")
    try:
        return msgspec.convert(await read_json(exchange.request, object), RpcRequest)
    except InvalidRequestError as error:
        reason = "PARSE_ERROR" if is_json else "CONTENT_TYPE_NOT_SUPPORTED"
        raise RpcError(reason, str(error)) from None
    except msgspec.ValidationError as error:
        raise RpcError("INVALID_REQUEST", f"This is not a JSON-RPC request: {error}") from None


async def _dispatch(exchange: Exchange, request: RpcRequest) -> object:
    # No header means 0.3, but the names of the methods tell the versions apart as well.
    version = exchange.header(b"a2a-version") or exchange.query(_Query).version
    if version and not f"{version}.0.".startswith(f"{wire.VERSION}."):  # A patch does not count.
        raise RpcError("VERSION_NOT_SUPPORTED", f"A2A-Version must be {wire.VERSION}.")
    kind, method = methods.named(request.method)
    try:
        params = msgspec.convert(request.params, kind)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"The params are not valid: {error}") from None
    return await method(exchange, params)


async def _frames(id: Id, updates: Updates) -> AsyncGenerator[bytes, None]:
    try:
        async with aclosing(updates):
            async for batch in updates:
                yield b"".join(_frame(RpcResult(id, update)) for update in batch)
    except Exception as error:
        yield _frame(failure(id, reported(error)))


def _frame(body: RpcResult | RpcFailure) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(body)
