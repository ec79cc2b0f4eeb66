"""A FastAPI app with an agent's whole API under /assistant, behind the app's own login.

Run it from this folder, with OPENAI_API_KEY set: uvicorn app:app
Then open http://localhost:8000/login/ann
"""

import secrets
from collections.abc import AsyncIterator, MutableMapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import RedirectResponse

from holodeck import Caller, Runtime
from transports.http import create_app

runtime = Runtime(Path(__file__).with_name("agent.yaml"))
signed_in: dict[str, Caller] = {}


async def authenticate(scope: MutableMapping[str, Any]) -> Caller | None:
    """Without this, all users would be one owner, and could read each other's conversations."""
    return signed_in.get(Request(scope).cookies.get("login", ""))


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with runtime:
        await runtime.start_backend()
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/assistant", create_app(runtime, authenticate=authenticate))


@app.get("/login/{name}")
async def login(name: str) -> RedirectResponse:
    """Stands in for your own login. It asks for no password, so do not deploy it."""
    signed_in[cookie := secrets.token_urlsafe()] = Caller(name)
    response = RedirectResponse("/assistant/")
    response.set_cookie("login", cookie, httponly=True)
    return response


@app.get("/orders/{number}/summary")
async def summary(number: int, request: Request) -> dict[str, str]:
    if not (caller := await authenticate(request.scope)):
        raise HTTPException(401)
    session = runtime.session(f"order-{number}", owner=caller.owner)
    reply = await session.send(f"Sum up order {number}.")
    return {"summary": reply.content}
