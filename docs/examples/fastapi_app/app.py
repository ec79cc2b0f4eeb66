"""A FastAPI app with an agent's whole API under /assistant, beside a route of its own.

Run it from this folder, with OPENAI_API_KEY set: uvicorn app:app
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI

from holodeck import Runtime
from transports.http import create_app

runtime = Runtime(Path(__file__).with_name("agent.yaml"))


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with runtime:
        await runtime.start_backend()
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/assistant", create_app(runtime))


@app.get("/orders/{number}/summary")
async def summary(number: int) -> dict[str, str]:
    reply = await runtime.session(f"order-{number}").send(f"Sum up order {number}.")
    return {"summary": reply.content}
