"""The host of a runtime whose store is NATS: it takes each command to the session's node.

A command whose answer does not come is sent again, to whichever node has the lease by then. A
`Send` that arrives twice starts one turn, since it carries the turn's id.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import Any, Self, TypeVar, cast

from holodeck.cluster import leases
from holodeck.cluster.buckets import open_bucket
from holodeck.cluster.calls import Calls
from holodeck.cluster.desk import Desk
from holodeck.cluster.messages import Done, Events, Failed, Opened, Request, Seized
from holodeck.cluster.remote import RemoteTurn
from holodeck.cluster.roster import Roster
from holodeck.messages.commands import Cancel, Clear, Command, Delete, Join, Read, Recover, Send
from holodeck.messages.errors import CapacityError, NotReadyError, StoreError
from holodeck.messages.views import Transcript
from holodeck.sessions.host import LocalHost
from holodeck.sessions.live_turn import TurnStream
from holodeck.sessions.signals import PATIENCE
from holodeck.sessions.supervisor import Supervisor
from holodeck.store import ConflictError, Key, Store
from holodeck.store.nats import NatsStore
from holodeck.store.nats.connection import NoAnswerError
from holodeck.store.nats.stream import Stream

C = TypeVar("C", bound=Command)
T = TypeVar("T")


class ClusterHost:
    def __init__(
        self,
        bucket: Stream,
        roster: Roster,
        supervisor: Supervisor,
        takes_offers: Callable[[], bool],
    ) -> None:
        self._roster = roster
        self._local = LocalHost(supervisor)
        self._leases = leases.Leases(bucket, roster, supervisor, self._fence_off)
        self._desk = Desk(roster.me, self._leases, supervisor, takes_offers)
        self._calls = Calls(bucket.connection, roster.me, self._desk.answer)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, store: Store, agent: str, supervisor: Supervisor, takes_offers: Callable[[], bool]
    ) -> AsyncIterator[Self]:
        """`takes_offers` says whether this node would now take a session from a full one."""
        nats = cast(NatsStore, store)
        bucket = await open_bucket(nats, leases.BUCKET)
        async with AsyncExitStack() as cleanup:
            roster = await Roster.join(nats, agent)
            cleanup.push_async_callback(roster.leave)
            host = cls(bucket, roster, supervisor, takes_offers)
            cleanup.push_async_callback(host._leases.close)
            await host._calls.open()
            cleanup.push_async_callback(host._calls.close)
            roster.stay(host._leases.doubt)
            yield host

    def hand_over(self) -> None:
        """Give up idle sessions now, and the others as their turns end."""
        self._desk.hand_over()

    async def send(self, command: Send) -> TurnStream:
        try:
            return await self._route(command, self._local.send)
        except CapacityError:
            for node in await self._roster.others() if command.key.kind != "unsaved" else ():
                with suppress(CapacityError, NoAnswerError):
                    return await self._route(command, self._local.send, offer_to=node)
            raise

    async def join(self, command: Join) -> TurnStream | None:
        return await self._route(command, self._local.join)

    async def read(self, command: Read) -> Transcript | None:
        return await self._route(command, self._local.read)

    async def perform(self, command: Cancel | Recover | Clear | Delete) -> None:
        await self._route(command, self._local.perform)

    async def _route(
        self, command: C, locally: Callable[[C], Awaitable[T]], offer_to: str | None = None
    ) -> T:
        """A session that no node hosts goes to `offer_to`, or else stays here."""
        if command.key.kind == "unsaved":
            return await locally(command)
        deadline, pause = time.monotonic() + PATIENCE, 0.01
        while time.monotonic() < deadline:
            async with self._leases.holder(command.key, claim=not offer_to) as holder:
                try:
                    if holder == self._roster.me:
                        return await locally(command)
                    request = Request(command, offered=not holder)
                    return cast(T, await self._ask(holder or offer_to or "", request))
                except ConflictError:
                    self._leases.doubt(command.key)
                except NoAnswerError:
                    if not holder:
                        raise
                except CapacityError:
                    # A full node's lease lasts only until its other commands are through.
                    if not (holder and offer_to):
                        raise
                except _MovedError:
                    pass
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))  # noqa: S311
            pause = min(2 * pause, 0.25)
        raise NotReadyError("The node that hosts this session does not take commands.")

    async def _ask(self, node: str, request: Request) -> Any:
        async with aclosing(self._calls.call(node, request)) as responses:
            while isinstance(response := await anext(responses), Events):
                pass
        match response:
            case Opened():
                return RemoteTurn(request.command.key, response, node, self._calls, self.join)
            case Done():
                return response.transcript
            case Failed():
                raise response.failure.exception()
        raise _MovedError

    async def _fence_off(self, key: Key, node: str) -> None:
        """Close what a dead node left open, so that it commits nothing should it come back."""
        await self._calls.tell(node, Request(Seized(key)))
        with suppress(ConflictError, StoreError):  # The command itself meets the same trouble.
            await self._local.fence(key)


class _MovedError(Exception):
    pass
