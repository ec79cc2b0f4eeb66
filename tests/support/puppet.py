"""A backend whose every step the test decides, for timing that no real model allows."""

import asyncio

from holodeck.backends import AgentBackend, AgentSession


class Puppet(AgentBackend):
    """It echoes, except that a message which starts with "wait" is played through `turn()`."""

    def __init__(self):
        self.live = set()
        self.most_live = 0
        self.asked = []
        self.torn_down = False
        self.closing = None
        """An event for `close` to wait on, if a test wants it slow."""
        self._waiting = asyncio.Queue()

    async def create_session(self, state=None):
        self.live.add(session := PuppetSession(self, state))
        self.most_live = max(self.most_live, len(self.live))
        return session

    async def teardown(self):
        self.torn_down = True

    async def turn(self):
        """The next turn that waits to be played."""
        return await self._waiting.get()


class Play:
    def __init__(self, session, message, context):
        self.session, self.message, self.context = session, message, context
        self.steps = asyncio.Queue()

    def do(self, *steps):
        """A step is an event to yield, an exception to raise, or None to end the turn."""
        for step in steps:
            self.steps.put_nowait(step)


class PuppetSession(AgentSession):
    def __init__(self, backend, state):
        self.backend, self.state = backend, state
        self.remembered = [
            message.content
            for turn in state.history
            for message in turn.messages
            if message.role == "user"
        ]

    async def send_streaming(self, message, turn=None):
        self.backend.asked.append(message)
        self.remembered.append(message)
        if not message.startswith("wait"):
            yield f"echo {message}"
            return
        self.backend._waiting.put_nowait(play := Play(self, message, turn))
        while (step := await play.steps.get()) is not None:
            if isinstance(step, BaseException):
                raise step
            yield step

    async def close(self):
        if self.backend.closing:
            await self.backend.closing.wait()
        self.backend.live.remove(self)
