"""An agent inside an asyncio program: `python main.py "Please refund order 7"`.

Run it again, and the conversation goes on.
"""

import asyncio
import sys
from pathlib import Path

from holodeck import Runtime, TextChunk, Turn


async def show(turn: Turn) -> None:
    async for event in turn.events():
        if isinstance(event, TextChunk):
            print(event.text, end="", flush=True)
    print()


async def main(message: str) -> None:
    async with Runtime(Path(__file__).with_name("agent.yaml")) as runtime:
        session = runtime.session("front-desk")
        await show(turn := await session.submit(message))
        while pending := (await turn.result()).pending:
            call = pending[0]
            answer = await asyncio.to_thread(input, f"Run {call.name} {call.arguments}? [y/N] ")
            await show(turn := await session.approve(call.call_id, answer == "y"))


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or "Hello"))
