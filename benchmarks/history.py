"""What a turn and a wake cost late in a long conversation: `python -m benchmarks.history [TURNS]`.

Two conversations, each in an SQLite file of its own, take turns: one ends at turn 200 and the other
at TURNS. The figures are means over the last 120 turns of each, which span several summaries and
include them. Exits with 1 if a ratio is over 1.5.
"""

import asyncio
import gc
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import httpx

from benchmarks import servers
from holodeck import Runtime
from holodeck.journal.next_step import Policy
from holodeck.storage.journal import Journal
from holodeck.store import Key
from holodeck.store.sqlite import SqliteStore

EARLY, MEASURED, TARGET = 200, 120, 1.5
AGENT = f"{servers.AGENT}history: {{summarise_at: 8000}}\n"
CPU, REQUEST, WAKE = "CPU of a turn, ms", "Sent to the model in a turn, kB", "CPU of a wake, ms"


class Conversation:
    def __init__(self, runtime, store, model):
        self.costs = Counter()
        self._runtime, self._store, self._model = runtime, store, model
        self._turns = 0

    async def take_turn(self):
        """With an id for the request, as the page sends, and the summary if one follows."""
        self._turns += 1
        session = self._runtime.session("long")
        turn = await session.submit("answer 80 0", request_id=f"request-{self._turns}")
        await turn.result()
        while self._runtime.stats().busy:  # noqa: ASYNC110
            await asyncio.sleep(0.002)

    async def measure_turn(self):
        received, began = await self._received(), time.process_time()
        await self.take_turn()
        self.costs[CPU] += 1000 * (time.process_time() - began)
        self.costs[REQUEST] += (await self._received() - received) / 1000
        key, policy = Key("bench", "default", "long"), Policy()
        began = time.process_time()
        await Journal(self._store, key, policy).wake()
        self.costs[WAKE] += 1000 * (time.process_time() - began)

    async def _received(self):
        return (await self._model.get("/received")).json()


async def measure(folder, model_url, late):
    (folder / "agent.yaml").write_text(AGENT)
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(httpx.AsyncClient(base_url=model_url))
        conversations = []
        for number, turns in enumerate((late, EARLY)):
            path = folder / f"{number}.db"
            runtime = await stack.enter_async_context(Runtime(folder / "agent.yaml", store=path))
            stack.push_async_callback((store := await SqliteStore.open(path)).close)
            conversations.insert(0, conversation := Conversation(runtime, store, model))
            for _ in range(turns - MEASURED):
                await conversation.take_turn()
            await runtime.search_sessions("answer")  # So that no backlog is indexed meanwhile.
        # One full collection would outweigh dozens of wakes, on whichever side it fell.
        gc.freeze()
        for _ in range(MEASURED):
            for conversation in conversations:
                await conversation.measure_turn()
    return [conversation.costs for conversation in conversations]


def main(turns=20_000):
    with servers.model() as model, tempfile.TemporaryDirectory() as scratch:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(
            PATH=path, HOME=scratch, OPENAI_API_KEY="dummy", OPENAI_BASE_URL=f"{model.url}/v1"
        )
        early, late = asyncio.run(measure(Path(scratch), model.url, turns))
    print(f"| | Turn {EARLY} | Turn {turns:,} | Ratio |\n|---|---|---|---|")
    for name in (CPU, REQUEST, WAKE):
        figures = early[name] / MEASURED, late[name] / MEASURED, late[name] / early[name]
        print(f"| {name} | {' | '.join(f'{each:.2f}' for each in figures)} |")
    return int(any(late[name] > TARGET * early[name] for name in early))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
