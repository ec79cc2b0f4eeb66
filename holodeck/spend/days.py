"""One owner's spend on one day, as it is stored. It has no word of any conversation.

Each batch of a day's journal is the whole day so far, so only the latest is ever read.
"""

import hashlib
from datetime import UTC, datetime

import msgspec
from msgspec import Struct, field

from holodeck.messages.views import Usage
from holodeck.store import Key, Row, Store

DAY = 86_400
ALL_DAYS = "spend"
"""The table with a row for each day of each owner."""


class Day(Struct, omit_defaults=True):
    models: dict[str, Usage] = {}
    unreported: Usage = field(default_factory=Usage)
    """An estimate for replies that were cut before their usage came. It counts only for limits."""
    starts: dict[str, float] = {}
    """When the last minute's turns were admitted."""
    running: dict[str, str] = {}
    """The open turns, each with its process."""


def day_key(agent: str, owner: str, at: float) -> Key:
    return Key(agent, owner, datetime.fromtimestamp(at, UTC).date().isoformat(), "spend")


def days_of(owner: str) -> str:
    """The table with a row for each of this owner's days."""
    return f"{ALL_DAYS}/{owner}"


def index_rows(key: Key) -> list[Row]:
    order = f"{key.id}/{hashlib.blake2s(key.owner.encode(), digest_size=12).hexdigest()}"
    return [Row(ALL_DAYS, order), Row(days_of(key.owner), order)]


async def read_day(store: Store, key: Key) -> tuple[int, Day]:
    stored = await store.latest(key)
    return stored.seq, msgspec.json.decode(stored.bodies[-1], type=Day) if stored.bodies else Day()
