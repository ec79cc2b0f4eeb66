"""A turn that runs on another node, followed from wherever its session is at the moment."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from typing import cast

from holodeck.cluster.messages import Done, Events, Failed, Follow, Opened, Request
from holodeck.cluster.peers import Peers
from holodeck.cluster.responder import deleted
from holodeck.messages.commands import Join, TurnStream
from holodeck.messages.events import Event, Update
from holodeck.messages.views import Reply
from holodeck.store import Key
from holodeck.store.shared import NoAnswerError
from holodeck.turns.relayed import Positions, unheard


class RemoteTurn:
    """If its node dies, the next one resumes or closes the turn, and listeners go on there."""

    error = None

    def __init__(
        self,
        key: Key,
        opened: Opened,
        node: str,
        peers: Peers,
        join: Callable[[Join], Awaitable[TurnStream | None]],
    ) -> None:
        self.id, self.run_id = opened.turn_id, opened.run_id
        self.is_first = opened.is_first
        self._key = key
        self._node = node
        self._peers = peers
        self._join = join
        self._reply: Reply | None = None

    def batches(self, after: int) -> AsyncIterator[list[Event]]:
        return cast(AsyncIterator[list[Event]], self._follow(after))

    def updates(self, after: int) -> AsyncIterator[Sequence[Update]]:
        return self._follow(after, progress=True)

    async def reply(self) -> Reply:
        while not self._reply:
            await anext(self._follow(None), None)
        return self._reply

    async def _follow(
        self, after: int | None, *, progress: bool = False
    ) -> AsyncGenerator[Sequence[Update]]:
        """Ends with the turn, once `_reply` is set."""
        heard: Positions = {}
        with self._peers.following():
            while True:
                request = Request(Follow(self._key, self.id, after, progress, dict(heard)))
                response = None
                with suppress(NoAnswerError):
                    async with aclosing(self._peers.call(self._node, request)) as responses:
                        while isinstance(response := await anext(responses), Events):
                            after = response.events[-1].seq
                            if news := [*unheard(response.events, heard)]:
                                yield news
                if isinstance(response, Failed):
                    raise response.failure.exception()
                if isinstance(response, Done):
                    if response.reply:
                        self._reply = response.reply
                        return
                elif not isinstance(found := await self._find(), RemoteTurn):
                    if after is not None:
                        async for batch in (found.updates if progress else found.batches)(after):
                            if news := [*unheard(batch, heard)]:
                                yield news
                    self._reply = await found.reply()
                    return

    async def _find(self) -> TurnStream:
        if not (found := await self._join(Join(self._key, self.id))):
            raise deleted()
        if isinstance(found, RemoteTurn):
            if found._node == self._node:
                await asyncio.sleep(0.05)
            self._node = found._node
        return found
