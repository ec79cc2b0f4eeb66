"""An MCP server over HTTP that is written without an SDK, and so can say what no SDK lets it."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web


class RawServer:
    """It lists `tools`, and `answers[NAME]` answers a method or a tool's call.

    An answer is a result, a `web.Response` or an async function of the request that gives either.
    A tool without one gives back its arguments.
    """

    def __init__(self):
        self.tools, self.answers, self.calls = [], {}, []
        self.sessions = 0
        self._events = asyncio.Queue()

    def offer(self, **answers):
        self.tools += [{"name": name, "inputSchema": {"type": "object"}} for name in answers]
        self.answers |= answers

    async def post(self, request):
        message = await request.json()
        name, params = message["method"], message.get("params", {})
        usual = {"tools/list": {"tools": self.tools}}.get(name, {})
        if name == "initialize":
            self.sessions += 1
            about = {"serverInfo": {"name": "raw", "version": "1"}, "capabilities": {"tools": {}}}
            usual = about | {"protocolVersion": params["protocolVersion"]}
        if name == "tools/call":
            self.calls.append((name := params["name"], params["arguments"]))
            usual = text(json.dumps(params["arguments"]))
        answer = self.answers.get(name, usual)
        answer = await answer(request) if callable(answer) else answer
        if isinstance(answer, web.StreamResponse):
            return answer
        if "id" in message:
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": answer}
            if request.path == "/mcp":
                return web.json_response(reply)
            self._events.put_nowait(reply)
        return web.Response(status=202)

    async def listen(self, request):
        stream = await event_stream(request, "event: endpoint\ndata: /messages\n\n")
        while True:
            await stream.write(f"data: {json.dumps(await self._events.get())}\n\n".encode())


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def refusing(status, **options):
    async def answer(request):
        return web.Response(status=status, **options)

    return answer


async def event_stream(request, events):
    stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await stream.prepare(request)
    await stream.write(events.encode())
    return stream


@asynccontextmanager
async def raw_server(transport="http", routes=()):
    """Gives the server, whose `entry` is its tool for an agent file."""
    server, app = RawServer(), web.Application()
    app.add_routes([*routes, web.post("/{any}", server.post), web.get("/sse", server.listen)])
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        url = f"{server.url}/{'sse' if transport == 'sse' else 'mcp'}"
        server.entry = {"name": "raw", "type": "mcp", "transport": transport, "url": url}
        yield server
    finally:
        await runner.cleanup()
