"""The REST route that starts a run from whatever JSON another system sends."""

import hashlib
from decimal import Decimal
from typing import Any

import msgspec
from anyio import to_thread
from blacksheep import Response
from msgspec import Struct

from holodeck import Agent, InvalidRequestError
from holodeck.hosting import KeyReusedError
from transports.http.bodies import read_json_text
from transports.http.operations import Exchange, Operation
from transports.http.rest.background import AcceptedTurn, accepted
from transports.http.rest.chat import ONCE, Id, session_for
from transports.messages import longest_message

_LONGEST_FOR_A_WORKFLOW = 1_000_000
"""Unless the agent file sets a limit. The usual one is there because a model reads the message."""


class _Query(Struct):
    session_id: Id | None = None


async def start_run(exchange: Exchange) -> Response:
    """Start a run from any JSON, as a webhook sends it.

    The JSON is a workflow's input, or else the message. The answer comes as soon as it is stored.
    The same `session_id` and JSON again is a repeat, which gives the first run. An
    `Idempotency-Key` says what is a repeat in place of the JSON.
    """
    session, key = session_for(exchange, exchange.query(_Query).session_id)
    text = await read_json_text(exchange.request)
    if len(text) > (longest := _longest(exchange.runtime.agent)):
        raise InvalidRequestError(
            f"The JSON is over {longest:,} characters (execution.max_message_chars)."
        )
    mark = await to_thread.run_sync(_digest, text, key)
    try:
        turn = await session.submit(text, request_id=key or mark, message_id=mark, background=True)
    except KeyReusedError:
        # The same JSON may have been written another way.
        runs = await session.runs()
        if not (first := next((r for r in runs if r.message and r.message.id == mark), None)):
            raise
        turn = await session.join(first.id)
    return accepted(exchange, turn)


def _longest(agent: Agent) -> int:
    if agent.workflow:
        return agent.execution.max_message_chars or _LONGEST_FOR_A_WORKFLOW
    return longest_message(agent)


def _digest(text: str, key: str | None) -> str:
    """Neither spaces nor the order of keys changes it. Every digit of a number does."""
    value = msgspec.json.Decoder(float_hook=Decimal).decode(text)
    plain = msgspec.json.Encoder(decimal_format="number", order="sorted").encode([key, value])
    return hashlib.sha256(plain).hexdigest()


OPERATIONS = [
    Operation(
        "POST",
        "/agent/{name}/runs",
        start_run,
        body=Any,
        example={"order": 7},
        parameters={"session_id": Id} | ONCE,
        replies={202: AcceptedTurn},
        reply_headers={202: {"Location": "The run's address."}},
        errors=(400, 404, 409, 413, 422, 429, 503),
    )
]
