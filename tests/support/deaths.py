"""Kills a runtime in this process, as far as its store can tell."""

import asyncio

from holodeck import StoreError

BY_THE_CLOCK = ("spend", "tally", "retention")
"""The kinds of journal that are written now and then, at any point of a turn or after it."""


class Death:
    """The store takes nothing from this commit on, or with `after`, nothing after it.

    Either way the runtime hears that this one failed. What is written by the clock has no number,
    so that each number is the same commit however fast the machine is.
    """

    def __init__(self, runtime, commit=1, *, after=False):
        self.came = asyncio.Event()
        self.commits = 0
        store, append = runtime._store, runtime._store.append

        async def dying(key, *arguments):
            if key.kind in BY_THE_CLOCK and not self.came.is_set():
                return await append(key, *arguments)
            self.commits += 1
            if self.commits < commit:
                return await append(key, *arguments)
            if after and self.commits == commit:
                await append(key, *arguments)
            self.came.set()
            raise StoreError("The process is dead.")

        store.append = dying

    async def ends(self, work):
        """Do the work until it is done, or the death comes."""
        tasks = [asyncio.create_task(each) for each in (work, self.came.wait())]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        outcome, _ = await asyncio.gather(*tasks, return_exceptions=True)
        assert self.came.is_set() or not isinstance(outcome, BaseException), outcome


async def kill(runtime):
    Death(runtime).came.set()
    await runtime.__aexit__()
