"""A backend of your own gets the store, the supervisor and every transport."""

import asyncio
from pathlib import Path

from holodeck import Runtime
from holodeck.backends import AgentBackend, AgentSession


class CountingSession(AgentSession):
    def __init__(self, turns: int) -> None:
        self.turns = turns

    async def send_streaming(self, message, turn=None):
        self.turns += 1
        yield f"Message {self.turns} has "
        yield f"{len(message.split())} words."


class CountingBackend(AgentBackend):
    async def create_session(self, state=None):
        return CountingSession(len(state.history) if state else 0)


async def main() -> None:
    agent = Path(__file__).with_name("agent.yaml")
    async with Runtime(agent, backend=CountingBackend()) as runtime:
        print((await runtime.session("count").send("How long is this?")).content)


if __name__ == "__main__":
    asyncio.run(main())
