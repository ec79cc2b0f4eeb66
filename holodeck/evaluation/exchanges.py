"""Reads a transcript as a test sees it: each message, with all that came of it."""

from collections.abc import Iterable, Iterator, Sequence

from holodeck.messages.values import ToolCall, paragraphs
from holodeck.messages.views import TurnRecord

Exchange = Sequence[TurnRecord]
"""The turn of a message, and those that went on from it after approvals."""


def exchanges(turns: Iterable[TurnRecord]) -> list[Exchange]:
    found: list[list[TurnRecord]] = []
    for turn in turns:
        if turn.message:
            found.append([])
        if found:
            found[-1].append(turn)
    return list(found)


def text_of(exchange: Exchange) -> str:
    replies = [reply for turn in exchange for reply in turn.replies]
    if exchange and exchange[-1].is_structured:
        return replies[-1].content
    return paragraphs(reply.content for reply in replies)


def calls_of(exchange: Exchange) -> Iterator[tuple[str | None, ToolCall]]:
    """Every call at any depth, each once. In a team, it comes with the agent that made it."""
    for reply in (reply for turn in exchange for reply in turn.replies):
        yield from _with_children(reply.agent, reply.tool_calls)


def _with_children(
    agent: str | None, calls: Iterable[ToolCall]
) -> Iterator[tuple[str | None, ToolCall]]:
    for call in calls:
        yield call.agent or agent, call  # One that came up for approval names its maker.
        if call.child:
            yield from _with_children(call.child.agent, call.child.tool_calls)
