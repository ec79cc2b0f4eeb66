"""Deletes what the agent's `retention` no longer keeps, on one node at a time.

A register holds the latest pass. Only one node's append of the next wins, and a pass whose process
has died is made again.
"""

import logging
import time
from contextlib import suppress

import msgspec
from msgspec import Struct

from holodeck.admin import pruning
from holodeck.config.limits import Retention
from holodeck.messages.commands import Host
from holodeck.store import Batch, ConflictError, Key, Store

DAY = 86400.0
SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 3600.0
_LOOKS_EVERY = 60.0
"""At least, since a reload can change the rules and another node can die in its pass."""

log = logging.getLogger(__name__)


class _Pass(Struct, frozen=True):
    at: float = 0.0
    process: str = ""
    """The one that is making it, until it is over."""


async def keep_up(rules: Retention, agent: str, store: Store, host: Host) -> float:
    """A chore of the clock."""
    if not (periods := [days * DAY for days in (rules.idle_days, rules.max_days) if days]):
        return _LOOKS_EVERY
    pause = min(max(min(periods) / 10, SHORTEST_PAUSE), LONGEST_PAUSE)
    key, presence, now = (
        Key(agent, "default", "retention", "retention"),
        store.presence,
        time.time(),
    )
    stored = await store.latest(key)
    last = msgspec.json.decode(stored.bodies[-1], type=_Pass) if stored.bodies else _Pass()
    if last.process:
        is_due = last.process == presence.me or not await presence.is_alive(last.process)
    else:
        is_due = abs(now - last.at) >= pause  # A wrong clock may have written a time far ahead.

    async def note(seq: int, made: _Pass) -> int:
        return await store.append(
            key, seq, Batch(msgspec.json.encode(made), "", now, replaces=True)
        )

    if is_due:
        with suppress(ConflictError):
            seq = await note(stored.seq, _Pass(now, presence.me))
            idle, old = (days and now - days * DAY for days in (rules.idle_days, rules.max_days))
            if deleted := await pruning.expire(store, host, agent, idle or 0, old or 0):
                log.info("Retention has deleted %d conversations of %s.", deleted, agent)
            await note(seq, _Pass(now))
    return min(pause, _LOOKS_EVERY)
