"""How fast `GET /sessions?q=` is on SQLite: `python -m benchmarks.search [CONVERSATIONS]`."""

import asyncio
import random
import string
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path
from statistics import median

from benchmarks import load, servers
from holodeck.journal import records
from holodeck.journal.records import TextSaid, TurnAccepted, TurnClosed
from holodeck.messages.commands import START
from holodeck.messages.values import Message
from holodeck.store import Batch, Key
from holodeck.store.sqlite import SqliteStore

ROUNDS = 30
chance = random.Random(1)
WORDS = [
    "".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 9))) for _ in range(30_000)
]
HAN = [chr(0x4E00 + chance.randrange(3000)) + chr(0x4E00 + chance.randrange(3000)) for _ in WORDS]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
QUERIES = {
    "one of the commonest words": lambda: chance.choice(WORDS[:10]),
    "a middling word": lambda: chance.choice(WORDS[300:1000]),
    "a rare word": lambda: chance.choice(WORDS[10_000:]),
    "three letters of a word": lambda: chance.choice(WORDS)[:3],
    "five common words": lambda: " ".join(chance.sample(WORDS[:30], 5)),
    "two Chinese words": lambda: " ".join(chance.sample(HAN[:30], 2)),
    "a word that none has": lambda: f"{chance.choice(WORDS)}0",
}


def conversation(number):
    """A message of 20 words and a reply of 100. Every tenth is in Chinese."""
    words, space = (WORDS, " ") if number % 10 else (HAN, "")
    asked, said = (space.join(chance.choices(words, cum_weights=ZIPF, k=k)) for k in (20, 100))
    turn = [
        TurnAccepted("t", parent=START, run_id="t", message=Message("user", asked)),
        TextSaid("t", len(said), said),
        TurnClosed("t", len(said) + 1, "completed"),
    ]
    return Batch(records.encode(turn), asked[:80], 1.7e9 + number)


async def fill(path, count):
    store = await SqliteStore.open(path)
    for start in range(0, count, 500):
        await asyncio.gather(
            *(
                store.append(Key("bench", "default", f"s{number}"), 0, conversation(number))
                for number in range(start, min(start + 500, count))
            )
        )
    await store.close()


async def main(count):
    with servers.model() as model, tempfile.TemporaryDirectory() as folder:
        await fill(path := Path(folder, "sessions.db"), count)
        plain = path.stat().st_size
        with servers.holodeck(model, "--store", path) as server:
            url = server.url.replace("/awp", "/sessions")

            async def search(words):
                began = time.perf_counter()
                async with http.get(url, params={"q": words}, timeout=None) as response:
                    found = len((await response.json())["sessions"])
                return time.perf_counter() - began, found

            async with load.client() as http:
                indexing, _ = await search("anything")
                size = path.stat().st_size
                print(f"Indexed in {indexing:.0f} s, from {plain / 1e6:.0f} to {size / 1e6:.0f} MB")
                for kind, query in QUERIES.items():
                    seconds, found = zip(
                        *[await search(query()) for _ in range(ROUNDS)], strict=True
                    )
                    if any(found) == ("none" in kind):
                        sys.exit(f"A search for {kind} found {max(found)}.")
                    load.verdict(
                        f"Search for {kind} among {count:,} of one owner, under 50 ms",
                        f"median {median(seconds) * 1e3:.1f} ms, at most {max(seconds) * 1e3:.1f}",
                        max(seconds) < 0.05,
                    )


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000))
