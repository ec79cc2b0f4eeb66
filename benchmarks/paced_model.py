"""A model on loopback that streams at a set pace: `python -m benchmarks.paced_model PORT`.

The last message is `TAG CHUNKS RATE`. The reply is that many chunks, each naming the tag, at that
many a second (0 for no pause). `GET /peak` gives the most streams that were open at once,
and `GET /received` the bytes of all requests. A request for a summary gets 200 chunks.
"""

import asyncio
import sys

import uvloop
from aiohttp import web

from tests.support.openai_wire import OpenAIWire

streams = {"open": 0, "peak": 0}
received = {"bytes": 0}


def chunks(tag, count):
    return [f"{tag}.{number} " for number in range(count)]


async def complete(request):
    wire = OpenAIWire(await request.json())
    received["bytes"] += len(await request.read())
    message = wire.body["messages"][-1]["content"]
    tag, count, rate = ("gist", 200, 0) if "</conversation>" in message else message.split()
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    streams["open"] += 1
    streams["peak"] = max(streams.values())
    try:
        await response.write(wire.start())
        for text in chunks(tag, int(count)):
            await response.write(wire.text(text))
            if int(rate):
                await asyncio.sleep(1 / int(rate))
        await response.write_eof(wire.end())
    finally:
        streams["open"] -= 1
    return response


async def peak(request):
    return web.json_response(streams["peak"])


async def total_received(request):
    return web.json_response(received["bytes"])


if __name__ == "__main__":
    app = web.Application(client_max_size=64 << 20)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/peak", peak)])
    app.add_routes([web.get("/received", total_received)])
    options = {"backlog": 4096, "access_log": None, "print": None, "shutdown_timeout": 0.1}
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[1]), loop=uvloop.new_event_loop(), **options
    )
