"""Carries messages between nodes through an unlogged table. One may be lost, or come twice.

All that waits for a node goes in one row, so the cost follows the nodes and not the streams. A
`NOTIFY` only wakes the recipient: it holds too little to do more. `LISTEN` does not pass a pooler,
and a node that cannot listen looks into the table often instead.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from cryptography.exceptions import InvalidTag

from holodeck.messages.errors import StoreError
from holodeck.store.postgres.database import DIAL_PATIENCE, FAULTS, Database
from holodeck.store.postgres.sealing import Seal
from holodeck.store.shared import CALL_TIMEOUT, NoAnswerError

_GATHER = 0.02
"""Seconds between two writes for one node, in which its messages gather."""
_POLL_BUSY, _POLL_QUIET, _POLL_LISTENING = 0.02, 0.1, 1.0
_PING = 5.0
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[bytes]).decode

log = logging.getLogger(__name__)


class Mail:
    """One node's. `direct` is where it can listen, if anywhere."""

    def __init__(self, database: Database, direct: Database | None, seal: Seal) -> None:
        self.is_listening = False
        self._database = database
        self._direct = direct
        self._seal = seal
        self._outboxes: dict[str, list[tuple[bytes, asyncio.Future[bool]]]] = {}
        self._woken = asyncio.Event()
        self._used_at = 0.0
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    def start(self, receive: Callable[[str, bytes], None]) -> None:
        """Pass each message for this node to `receive`, after its sender's name."""
        self._keep(asyncio.create_task(self._collect(receive), name="holodeck-mail"))
        if self._direct:
            self._keep(asyncio.create_task(self._listen(self._direct), name="holodeck-listen"))

    async def send(self, node: str, message: bytes) -> None:
        """Raises `NoAnswerError` if the node has left, or the database is away."""
        if self._closed:
            raise NoAnswerError
        if node not in self._outboxes:
            self._outboxes[node] = []
            self._keep(asyncio.create_task(self._post(node), name="holodeck-post"))
        self._outboxes[node].append((message, sent := asyncio.get_running_loop().create_future()))
        if not await sent:
            raise NoAnswerError

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for outbox in self._outboxes.values():
            _settle(outbox, sent=False)

    async def _post(self, node: str) -> None:
        outbox = self._outboxes[node]
        while outbox:
            leaving, sent = outbox.copy(), False
            # One whose sender has given up must not arrive after what that sender does next.
            if messages := [message for message, waiting in leaving if not waiting.done()]:
                with suppress(StoreError):
                    sent = await self._write(node, messages)
            del outbox[: len(leaving)]
            _settle(leaving, sent=sent)
            await asyncio.sleep(_GATHER)
        del self._outboxes[node]

    async def _write(self, node: str, messages: list[bytes]) -> bool:
        if not self.is_listening and self._is_quiet():
            self._woken.set()
        self._used_at = time.monotonic()
        rows = await self._database.fetch(
            """INSERT INTO holodeck.mail (recipient, sender, sealed)
            SELECT name, $2, $3 FROM holodeck.nodes WHERE name = $1
            RETURNING pg_notify(recipient, '')""",
            *(node, self._seal.name, self._seal.close(node, _encode(messages))),
        )
        return bool(rows)

    async def _collect(self, receive: Callable[[str, bytes], None]) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause()):
                    await self._woken.wait()
            self._woken.clear()
            with suppress(StoreError):
                for sender, sealed in await self._take():
                    self._used_at = time.monotonic()
                    try:
                        messages = _decode(self._seal.open(sender, sealed))
                    except (InvalidTag, ValueError):
                        log.warning("A message from another node is damaged, and was dropped.")
                        continue
                    for message in messages:
                        receive(sender, message)

    async def _take(self) -> list[tuple[str, bytes]]:
        """What has waited past its caller's patience, as for a frozen node, is dropped."""
        return await self._database.fetch(
            """WITH taken AS (DELETE FROM holodeck.mail WHERE recipient = $1 RETURNING *)
            SELECT sender, sealed FROM taken WHERE sent_at > now() - make_interval(secs => $2)
            ORDER BY number""",
            *(self._seal.name, CALL_TIMEOUT),
        )

    def _pause(self) -> float:
        if self.is_listening:
            return _POLL_LISTENING
        return _POLL_QUIET if self._is_quiet() else _POLL_BUSY

    def _is_quiet(self) -> bool:
        return time.monotonic() > self._used_at + CALL_TIMEOUT

    async def _listen(self, direct: Database) -> None:
        while True:
            with suppress(*FAULTS):
                await self._listen_once(direct)
            await asyncio.sleep(0.5)

    async def _listen_once(self, direct: Database) -> None:
        connection, lost = await direct.dial(), asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: lost.set())
            async with asyncio.timeout(DIAL_PATIENCE):
                await connection.add_listener(self._seal.name, lambda *_: self._woken.set())
            self.is_listening = True
            self._woken.set()
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(lost.wait(), _PING)
                async with asyncio.timeout(DIAL_PATIENCE):
                    await connection.execute("SELECT")
        finally:
            connection.terminate()
            self.is_listening = False
            self._woken.set()

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _settle(messages: list[tuple[bytes, asyncio.Future[bool]]], *, sent: bool) -> None:
    for _, waiting in messages:
        if not waiting.done():
            waiting.set_result(sent)
