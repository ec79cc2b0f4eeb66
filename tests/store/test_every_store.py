"""What memory, SQLite and NATS all do alike."""

import asyncio
import random
import time

import pytest

from holodeck.store import ConflictError, Entry, Key
from tests.store.journals import KEY, batch, bodies, write

ODD_IDS = ["a.b", "a", "A", "*", ">", "a b", "../x", "%", "_", "'; --", "é", "e\u0301", "😀" * 200]


async def test_an_unwritten_key_is_empty(store):
    stored = await store.load(KEY)
    assert (stored.seq, list(stored.bodies), await store.seq(KEY)) == (0, [], 0)
    assert await store.sessions("demo", "default", 10) == await store.entries("demo") == []


@pytest.mark.parametrize("count", [1, 16, 17, 18, 50])
async def test_batches_come_back_in_order(store, count):
    written = [b"%d" % number for number in range(count)]
    seqs = []
    for body in written:
        seqs.append(await write(store, KEY, body))
        await write(store, Key("demo", "default", "other"), b"between")
    assert await bodies(store) == written
    assert seqs == sorted(set(seqs))
    assert (await store.load(KEY)).seq == await store.seq(KEY) == seqs[-1]


async def test_a_body_is_opaque(store):
    written = [b"", bytes(range(256)), b"\r\nNATS/1.0 503\r\n\r\n", b""]
    await write(store, KEY, *written)
    assert await bodies(store) == written


async def test_a_writer_with_another_seq_commits_nothing(store):
    first = await write(store, KEY, b"one")
    last = await write(store, KEY, b"two")
    elsewhere = await write(store, Key("demo", "default", "other"), b"x", b"y", b"z")
    for stale in (0, first, elsewhere, last + 100):
        with pytest.raises(ConflictError):
            await store.append(KEY, stale, batch(b"late", "late", 9.0))
    with pytest.raises(ConflictError):
        await store.append(Key("demo", "default", "new"), last, batch())
    assert await bodies(store) == [b"one", b"two"]
    assert [e.title for e in await store.entries("demo")] == ["title", "title"]


@pytest.mark.parametrize("earlier", [[], [b"earlier"]])
async def test_one_of_many_racing_writers_wins_even_with_the_same_batch(store, earlier):
    seq = await write(store, KEY, *earlier)
    outcomes = await asyncio.gather(
        *(store.append(KEY, seq, batch()) for _ in range(20)), return_exceptions=True
    )
    assert sorted(type(o).__name__ for o in outcomes) == ["ConflictError"] * 19 + ["int"]
    assert await bodies(store) == [*earlier, b"body"]


async def test_many_journals_are_written_at_once(store):
    keys = [Key("demo", "default", str(number)) for number in range(100)]
    await asyncio.gather(*(write(store, key, key.id.encode(), b"end") for key in keys))
    assert [await bodies(store, key) for key in keys] == [[k.id.encode(), b"end"] for k in keys]


async def test_a_tombstone_fences_old_writers_and_the_id_starts_afresh(store):
    seq = await write(store, KEY, b"one", b"two", title="secret", at=1.0)
    await store.delete(KEY)
    buried = await store.load(KEY)
    assert buried.seq > seq
    assert list(buried.bodies) == await store.entries("demo") == []
    assert await store.sessions("demo", "default", 10) == []
    for stale in (0, seq):
        with pytest.raises(ConflictError):
            await store.append(KEY, stale, batch())

    await store.append(KEY, buried.seq, batch(b"new", "new", 5.0))
    assert await bodies(store) == [b"new"]
    assert await store.entries("demo") == [Entry(KEY, "new", 5.0, 5.0)]


async def test_deleting_twice_or_an_unknown_key_is_harmless(store):
    await store.delete(KEY)
    assert await store.seq(KEY) == 0
    await write(store, KEY, b"one")
    await asyncio.gather(store.delete(KEY), store.delete(KEY))
    assert await bodies(store) == []
    assert await store.seq(KEY) > 0


async def test_a_reader_who_races_a_delete_sees_all_or_nothing(store):
    written = [b"%d" % number for number in range(80)]
    await write(store, KEY, *written)
    first, _, second = await asyncio.gather(bodies(store), store.delete(KEY), bodies(store))
    assert first in (written, [])
    assert second in (written, [])


@pytest.mark.parametrize("size", [1 << 19, (1 << 19) + 1, 1 << 20, 12_000_000])
async def test_a_large_record_is_kept_whole(store, size):
    large = random.Random(size).randbytes(size)
    await write(store, KEY, b"before", large, b"after")
    assert await bodies(store) == [b"before", large, b"after"]


async def test_odd_names_stay_apart(store):
    keys = [Key("demo", "default", name) for name in ODD_IDS]
    keys += [Key("demo", name, name, kind) for name in ODD_IDS for kind in ("session", "upload")]
    for number, key in enumerate(keys):
        await write(store, key, b"%d" % number, title=f"{key.id}\r\nNats-Rollup: all")
    await write(store, Key("demo.*", "default", "a"), b"another agent's")
    await store.delete(Key("demo", "default", "*"))
    kept = {key: [b"%d" % n] for n, key in enumerate(keys) if key != Key("demo", "default", "*")}

    assert {e.key: await bodies(store, e.key) for e in await store.entries("demo")} == kept
    for name in ODD_IDS:
        listed = await store.sessions("demo", name, 10)
        assert listed == [Entry(Key("demo", name, name), f"{name}\r\nNats-Rollup: all", 1.0, 1.0)]


async def test_a_listing_has_the_first_time_and_the_last_title_and_time(store):
    now = time.time()
    await write(store, KEY, b"one", title="first", at=now)
    await write(store, KEY, b"two", title="last", at=now + 0.25)
    assert await store.sessions("demo", "default", 1) == [Entry(KEY, "last", now, now + 0.25)]


async def test_pages_give_each_session_once_whatever_the_order_of_writing(store):
    chance = random.Random(7)
    times = {}
    for _ in range(12):
        # Ties, imported times and present ones.
        moments = [5.0, chance.uniform(0, 10), time.time()]
        now = {f"s{number}": chance.choice(moments) for number in chance.sample(range(300), 100)}
        await asyncio.gather(
            *(write(store, Key("demo", "default", name), b"x", at=at) for name, at in now.items())
        )
        times |= now
    for name in chance.sample(sorted(times), 20):
        await store.delete(Key("demo", "default", name))
        del times[name]

    listed, before = [], None
    while page := await store.sessions("demo", "default", 60, before):
        assert len(page) <= 60
        listed += [(entry.updated_at, entry.key.id) for entry in page]
        before = listed[-1]
    assert listed == sorted(((at, name) for name, at in times.items()), reverse=True)
