"""The floor: a bare ASGI app that relays the model's text as AG-UI, with no agent and no store."""

import functools
import os

import aiohttp
from msgspec import json


def completions_text(chunk):
    return chunk["choices"] and chunk["choices"][0]["delta"].get("content")


def responses_text(event):
    return event["type"] == "response.output_text.delta" and event["delta"]


ROUTE, FIELD, text_of = {
    "chat_completions": ("chat/completions", "messages", completions_text),
    "responses": ("responses", "input", responses_text),
}[os.environ["API"]]
URL = f"{os.environ['OPENAI_BASE_URL']}/{ROUTE}"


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
    async with client().post(URL, json={FIELD: run["messages"]}) as response:
        async for line in response.content:
            if line.startswith(b"data: {") and (text := text_of(json.decode(line[6:]))):
                await emit("TEXT_MESSAGE_CONTENT", messageId="m", delta=text)
    await emit("RUN_FINISHED")
    await send({"type": "http.response.body"})
