"""Reads a conversation and its children as they were at one moment, while they are written to.

No store reads several journals in one step. But journals only grow, so it is enough to know their
seqs at one moment, and a seq that reads the same twice was the same in between.
"""

import asyncio
import time
from collections.abc import Collection

from msgspec import Struct

from holodeck.messages.errors import StoreError
from holodeck.messages.keys import family_of
from holodeck.store.protocol import ALL, Key, Store

_PATIENCE = 60.0
_READS_AT_ONCE = 32


class Content(Struct, frozen=True):
    """A journal's batches, and its blobs by their hashes."""

    bodies: list[bytes]
    blobs: dict[str, bytes]


def children_table(member: Key) -> str:
    """Has a row for each child of a conversation, at any depth, from the child's first write on.

    There is one table for each family, since NATS lists a table whole.
    """
    return f"children/{family_of(member)}"


async def snapshot(store: Store, top: Key) -> dict[Key, Content]:
    """A journal, and then its children if it has any. Empty if it has been deleted."""
    deadline = time.monotonic() + _PATIENCE
    while seqs := await _seqs_at_one_moment(store, top, deadline):
        contents = {key: await _content(store, key, seq) for key, seq in seqs.items()}
        if None not in contents.values():
            found = {key: each for key, each in contents.items() if each and each.bodies}
            return found if top in found else {}
    raise StoreError(
        f"The conversation {top.id!r} and its child agents write too often to be saved as of one "
        "moment. Try again once its turn has ended."
    )


async def _seqs_at_one_moment(store: Store, top: Key, deadline: float) -> dict[Key, int] | None:
    """None if there was no such moment before the deadline.

    Journals that are being written to are read twice in quick succession, and the quiet ones
    before and after that, so that many finished children do not keep a running team from being
    caught.
    """
    seqs, busy = dict[Key, int](), {top}
    while time.monotonic() < deadline:
        seqs |= (moment := await _seqs(store, busy))
        if len(busy) > 1 and moment != await _seqs(store, busy):
            continue
        quiet = await _seqs(store, (seqs.keys() | await _children(store, top)) - busy)
        if not (changed := {key for key, seq in quiet.items() if seq != seqs.get(key, 0)}):
            return seqs
        busy |= changed & seqs.keys()
        seqs |= quiet
    return None


async def _children(store: Store, top: Key) -> set[Key]:
    if top.kind != "session":
        return set()
    return {key for key, _ in await store.rows(top.agent, children_table(top), limit=ALL)}


async def _seqs(store: Store, keys: Collection[Key]) -> dict[Key, int]:
    ordered, seqs = sorted(keys, key=lambda key: key.id), list[int]()
    for start in range(0, len(ordered), _READS_AT_ONCE):
        seqs += await asyncio.gather(*map(store.seq, ordered[start : start + _READS_AT_ONCE]))
    return dict(zip(ordered, seqs, strict=True))


async def _content(store: Store, key: Key, seq: int) -> Content | None:
    """The journal up to a seq. None if that has been deleted or replaced since, even in part."""
    bodies = [*(await store.read_back(key, ALL, seq)).bodies.values()] if seq else []
    blobs = {}
    for digest in await store.digests(key) if bodies else ():
        if (blob := await store.blob(key, digest)) is not None:
            blobs[digest] = blob
    if not seq or await store.seq(key) == seq or (await store.read_back(key, 1, seq)).bodies:
        return Content(bodies, blobs)
    return None
