"""One running subprocess with the SDK's client on it, watched for death and for silence."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

from holodeck.backends.claude.entries import Entry
from holodeck.backends.claude.process import Subprocess, crash
from holodeck.config import Agent, redact
from holodeck.providers.failures import silence

logger = logging.getLogger(__name__)

_TICK = 0.25
"""How often a quiet subprocess is checked for life, in seconds."""
_ENDED = object()


class Connection:
    """It talks to the subprocess in tasks of its own, so that a turn notices when that hangs."""

    def __init__(
        self,
        agent: Agent,
        options: ClaudeAgentOptions,
        process: Subprocess,
        on_lost: Callable[[], None],
    ) -> None:
        self._agent, self._process, self._on_lost = agent, process, on_lost
        self._client = ClaudeSDKClient(options, process)
        self._inbox: asyncio.Queue[object] = asyncio.Queue()
        self._connected = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._killed = False
        self._spawn(self._listen())

    def say(self, content: Sequence[Entry]) -> None:
        async def messages() -> AsyncIterator[Entry]:
            said = {"role": "user", "content": content}
            yield {"type": "user", "message": said, "parent_tool_use_id": None}

        async def send() -> None:
            await self._connected.wait()
            await self._client.query(messages())

        self._spawn(send())

    def interrupt(self) -> None:
        self._spawn(self._client.interrupt())

    def post(self, message: object) -> None:
        """Put a message of our own in line with the subprocess's."""
        self._inbox.put_nowait(message)

    async def receive(self, patience: float) -> object:
        """The next message, unless the subprocess dies or freezes, or `patience` seconds pass."""
        while patience > 0:
            try:
                async with asyncio.timeout(_TICK):
                    message = await self._inbox.get()
            except TimeoutError:
                patience -= _TICK
                if self._process.is_ready():
                    continue
                message = _ENDED
            if message is not _ENDED:
                return message
            if words := self._process.last_words():
                logger.warning("The Claude subprocess said: %s", redact(self._agent, words))
            raise crash()
        raise silence(self._agent)

    def kill(self) -> None:
        self._killed = True
        self._process.kill()

    async def close(self) -> None:
        self.kill()
        for task in self._tasks:
            task.cancel()
        await self._process.close()

    async def wait_closed(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1.5)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                logger.warning("The Claude SDK failed: %s", redact(self._agent, repr(error)))
                self._lose()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finished)

    async def _listen(self) -> None:
        try:
            await self._client.connect()
            self._connected.set()
            async for message in self._client.receive_messages():
                self.post(message)
            self._lose()
        finally:
            await self._client.disconnect()

    def _lose(self) -> None:
        self.post(_ENDED)
        if not self._killed:
            self._on_lost()
