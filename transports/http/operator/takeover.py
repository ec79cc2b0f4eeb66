"""The routes by which an operator finds who waits for a person, and stands in for the agent."""

from typing import Literal

from blacksheep import Response
from msgspec import Struct

from holodeck import Session
from transports.http.bodies import read_json
from transports.http.operations import Exchange, json_response
from transports.http.operator.audited import audited, on_conversation
from transports.http.rest.chat import Text
from transports.http.rest.values import PAGING, Paging, Timestamp, moment
from transports.messages import check_message


class ListedTakeover(Struct):
    """The agent has `requested` a person, for that `reason`, or the person `by` is `active`."""

    owner: str
    session_id: str
    title: str
    status: Literal["requested", "active"]
    since: Timestamp
    by: str | None
    reason: str


class TakeoverList(Struct):
    """`next` is what to pass as `after` for the following page."""

    takeovers: list[ListedTakeover]
    next: str | None


class NewMessage(Struct):
    message: Text


class WrittenMessage(Struct):
    message_id: str


async def list_takeovers(exchange: Exchange) -> Response:
    """List the conversations that wait for a person, the oldest first, then those that one has."""
    query = exchange.query(Paging)
    page = await exchange.runtime.takeovers(limit=query.limit, after=query.after or None)
    listed = [
        ListedTakeover(t.owner, t.session_id, t.title, t.status, moment(t.since), t.by, t.reason)
        for t in page.takeovers
    ]
    return json_response(TakeoverList(listed, page.next))


async def take_over(exchange: Exchange, session: Session) -> Response:
    """Take a conversation over, from the agent or from another operator.

    From then on the model says nothing. Running calls finish and none starts.
    """
    await session.take_over(exchange.caller.owner)
    return Response(204)


async def write_message(exchange: Exchange, session: Session) -> Response:
    """Write to the user as a person. Unless the conversation is taken over, this gives 409."""
    message = (await read_json(exchange.request, NewMessage)).message
    check_message(message, 0, exchange.runtime.agent)
    return json_response(WrittenMessage(await session.say(message, by=exchange.caller.owner)))


async def release(exchange: Exchange, session: Session) -> Response:
    """Hand a conversation back to the agent, or take it out of the queue for a person.

    The calls that were approved meanwhile then run.
    """
    await session.release()
    return Response(204)


OPERATIONS = [
    audited(
        "GET",
        "/operator/takeovers",
        "queue",
        list_takeovers,
        parameters=PAGING,
        replies={200: TakeoverList},
    ),
    on_conversation("POST", "/takeover", "takeover", take_over, replies={204: None}, errors=(409,)),
    on_conversation(
        "POST",
        "/messages",
        "message",
        write_message,
        body=NewMessage,
        replies={200: WrittenMessage},
        errors=(409,),
    ),
    on_conversation("POST", "/release", "release", release, replies={204: None}, errors=(409,)),
]
