"""The floor: a bare ASGI app that relays the model's text as AG-UI, with no agent and no store."""

import functools
import os

import aiohttp
from msgspec import json


@functools.cache
def client():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def app(scope, receive, send):
    if scope["type"] != "http":
        return

    async def emit(kind, **fields):
        frame = b"data: %s\n\n" % json.encode({"type": kind, **fields})
        await send({"type": "http.response.body", "body": frame, "more_body": True})

    run = json.decode((await receive())["body"])
    await send({"type": "http.response.start", "status": 200})
    await emit("RUN_STARTED")
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    async with client().post(url, json={"messages": run["messages"]}) as response:
        async for line in response.content:
            if line.startswith(b"data: {"):
                for choice in json.decode(line[6:])["choices"]:
                    if text := choice["delta"].get("content"):
                        await emit("TEXT_MESSAGE_CONTENT", messageId="m", delta=text)
    await emit("RUN_FINISHED")
    await send({"type": "http.response.body"})
