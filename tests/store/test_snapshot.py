"""A conversation and its children are read as of one moment, whenever their writes fall."""

import asyncio
import random

import pytest

from holodeck import StoreError
from holodeck.messages.keys import child_key
from holodeck.store import Row, snapshot
from tests.store.journals import KEY, blobs, write

MIDDLE = child_key(KEY, "middle")


class Meddled:
    """A store in which something is written before each read."""

    def __init__(self, store, meddle):
        self._store, self._meddle, self._lock = store, meddle, asyncio.Lock()

    def __getattr__(self, name):
        async def read(*arguments, **keywords):
            async with self._lock:
                await self._meddle()
                return await getattr(self._store, name)(*arguments, **keywords)

        return read


async def append(store, key, body):
    rows = [Row(snapshot.children_table(key), key.id)] if key.is_child else []
    await write(store, key, body, add_rows=rows)


@pytest.mark.parametrize("seed", range(4))
async def test_what_is_read_is_all_that_was_written_until_some_moment(store, seed):
    turns = ([KEY, MIDDLE, child_key(MIDDLE, str(turn)), MIDDLE, KEY] for turn in range(4))
    writers, made, chance = [key for turn in turns for key in turn], 0, random.Random(seed)

    async def write_some():
        nonlocal made
        for key in writers[made : made + chance.choice([0, 0, 1, 3])]:
            await append(store, key, b"%d" % made)
            made += 1

    while not made:
        await write_some()
    while made < len(writers):
        found = await snapshot.snapshot(Meddled(store, write_some), KEY)
        numbers = sorted(int(body) for content in found.values() for body in content.bodies)
        assert numbers == [*range(max(numbers) + 1)]


@pytest.mark.parametrize("reads", [0, 3, 7, 9, 11])
async def test_a_conversation_that_is_deleted_meanwhile_is_whole_or_absent(store, reads):
    await write(store, KEY, b"top", blobs=blobs(b"file"))
    await append(store, MIDDLE, b"child")
    countdown = iter(range(reads, -100, -1))

    async def delete():
        if next(countdown) == 0:
            await store.delete(KEY)
            await store.delete(MIDDLE)

    whole = {
        KEY: snapshot.Content([b"top"], blobs(b"file")),
        MIDDLE: snapshot.Content([b"child"], {}),
    }
    assert await snapshot.snapshot(Meddled(store, delete), KEY) in ({}, whole)


async def test_a_team_that_never_pauses_is_an_error_and_no_half_truth(store, monkeypatch):
    async def write_both():
        await append(store, KEY, b"more")
        await append(store, MIDDLE, b"more")

    monkeypatch.setattr(snapshot, "_PATIENCE", 0.1)
    with pytest.raises(StoreError, match="write too often"):
        await snapshot.snapshot(Meddled(store, write_both), KEY)
