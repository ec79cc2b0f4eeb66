"""The shop's hooks, and the connection that they share."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing

from tools import ORDERS, open_shop

from holodeck import Blocked, ToolCall, ToolContext


async def lifespan() -> AsyncIterator[sqlite3.Connection]:
    with closing(open_shop()) as shop:
        yield shop


async def about_the_customer(context: ToolContext) -> str:
    return f"The customer is {context.owner}. Orders so far: {len(_own_orders(context))}."


async def own_orders_only(call: ToolCall, context: ToolContext) -> None:
    """This runs before approval, so no lead is asked about somebody else's order."""
    if (order := call.arguments.get("order")) not in _own_orders(context):
        raise Blocked(f"This customer has no order {order}.")


def _own_orders(context: ToolContext) -> list[int]:
    return [number for number, *_ in context.resources.execute(ORDERS, [context.owner])]
