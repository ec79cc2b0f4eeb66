"""Adds records to a conversation's totals."""

from collections.abc import Iterable

from msgspec.structs import replace

from holodeck.journal.records import Cleared, Rated, Record, SummaryMade, TurnClosed
from holodeck.messages.feedback import Rating, Totals

COUNTED = frozenset({TurnClosed, SummaryMade, Rated, Cleared})


def totals_after(totals: Totals, records: Iterable[Record]) -> Totals:
    for record in records:
        if type(record) not in COUNTED:
            continue
        match record:
            case SummaryMade(totals=Totals() as restated):
                totals = restated
            case TurnClosed() | SummaryMade() if record.cost_usd:
                totals = replace(totals, cost_usd=round(totals.cost_usd + record.cost_usd, 12))
            case Rated():
                up, down = change_in("up", record), change_in("down", record)
                totals = Totals(totals.cost_usd, totals.up + up, totals.down + down)
            case Cleared():
                totals = Totals(totals.cost_usd)
    return totals


def change_in(rating: Rating, record: Rated) -> int:
    """How many more turns have this rating because of the record: -1, 0 or 1."""
    return bool(record.feedback and record.feedback.rating == rating) - (record.was == rating)
