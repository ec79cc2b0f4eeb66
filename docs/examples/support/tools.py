"""The shop's tools. The model chooses an order and an amount, and never whose they are."""

import sqlite3
from contextlib import closing
from pathlib import Path

from holodeck import ToolContext

SHOP = """
    CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, customer, item, cents);
    CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, number, cents);
    INSERT OR IGNORE INTO orders VALUES
        (1001, 'ann', 'Helmet', 12000), (1002, 'ann', 'Bell', 1500), (1003, 'bob', 'Saddle', 8000);
"""
ORDERS = """
    SELECT number, item, cents,
        (SELECT total(cents) FROM refunds WHERE refunds.number = orders.number)
    FROM orders WHERE customer = ?
"""


def my_orders(context: ToolContext) -> list[dict[str, object]]:
    """List the customer's orders, with the dollars paid and refunded."""
    with closing(open_shop()) as shop:
        return [
            {"order": number, "item": item, "paid": paid / 100, "refunded": refunded / 100}
            for number, item, paid, refunded in shop.execute(ORDERS, [context.owner])
        ]


def refund(order: int, amount: float, context: ToolContext) -> str:
    """Refund so many dollars of one of the customer's orders. An order is refunded only once."""
    key, cents = context.idempotency_key, round(amount * 100)
    with closing(open_shop()) as shop, shop:
        shop.execute("BEGIN IMMEDIATE")
        if not shop.execute("SELECT 1 FROM refunds WHERE key = ?", [key]).fetchone():
            _check_refund(shop, context.owner, order, cents)
            shop.execute("INSERT INTO refunds VALUES (?, ?, ?)", [key, order, cents])
    return f"Refunded ${cents / 100:.2f} of order {order}."


def _check_refund(shop: sqlite3.Connection, customer: str, order: int, cents: int) -> None:
    for number, _, paid, refunded in shop.execute(ORDERS, [customer]).fetchall():
        if number != order:
            continue
        # `unless` sees one call at a time, so small refunds must not add up to a large one.
        if refunded:
            raise ValueError(f"Order {order} has had its refund.")
        if not 0 < cents <= paid:
            raise ValueError(f"The amount must be from $0.01 to ${paid / 100:.2f}.")
        return
    raise ValueError(f"This customer has no order {order}.")


def open_shop() -> sqlite3.Connection:
    shop = sqlite3.connect(Path(__file__).with_name("shop.db"))
    shop.executescript(SHOP)
    return shop
