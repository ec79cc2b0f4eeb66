"""The REST routes by which a user rates a reply."""

import re

from blacksheep import Response
from msgspec import Struct

from holodeck import Rating
from transports.http.bodies import read_json
from transports.http.operations import Exchange, Operation


class NewFeedback(Struct):
    rating: Rating
    comment: str | None = None


async def give_feedback(exchange: Exchange) -> Response:
    """Rate a turn's reply, in place of any earlier rating and comment.

    The id of any of the turn's assistant messages names it. One that has not ended gives 409.
    """
    given = await read_json(exchange.request, NewFeedback)
    return await _rate(exchange, given.rating, given.comment or "")


async def remove_feedback(exchange: Exchange) -> Response:
    """Take back a turn's rating, if it has one."""
    return await _rate(exchange, None, "")


async def _rate(exchange: Exchange, rating: Rating | None, comment: str) -> Response:
    # The ids of a turn's later messages are its own with a number.
    turn_id = re.sub(r"-\d+$", "", exchange.path("message_id"))
    await exchange.session(exchange.path("session_id")).rate(turn_id, rating, comment)
    return Response(204)


_PATH, _ERRORS = "/sessions/{session_id}/turns/{message_id}/feedback", (404, 409, 422, 503)
OPERATIONS = [
    Operation("PUT", _PATH, give_feedback, body=NewFeedback, replies={204: None}, errors=_ERRORS),
    Operation("DELETE", _PATH, remove_feedback, replies={204: None}, errors=_ERRORS),
]
