"""A relay in front of the engine that has a SmolLM2 model pick its tool before it replies.

A message to an agent with tools becomes two requests: the pick, from `menu.py`, and then the reply,
which either must call the picked tool or is offered none.
"""

import asyncio
import socket
import threading
from itertools import takewhile

from aiohttp import ClientResponseError, ClientSession, ClientTimeout, web

from holodeck.providers.local import menu
from holodeck.providers.local.menu import Json

_ROUTE = "/v1/chat/completions"
_MOST_CALLS = 2
"""In one turn. A model that has made that many goes on copying its own calls, and never answers."""
_OPENED_CALL = {"role": "assistant", "content": "<tool_call>"}
"""Begins the reply for the model: `tool_choice: required` alone lets it talk first, without end."""


def start(engine: str) -> str:
    """Relay to the engine at that address until the process ends, and give the relay's address."""
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=asyncio.run, args=[_serve(listener, engine)], daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


async def _serve(listener: socket.socket, address: str) -> None:
    async def relay(request: web.Request) -> web.StreamResponse:
        # The engine checks the key, on the pick as on the reply.
        key = {"Authorization": request.headers.get("Authorization", "")}
        body = await request.json()
        if body.get("tools") and body["messages"][-1]["role"] == "user":
            body = await _with_picked_tool(body, engine, key)
        elif _results_this_turn(body) >= _MOST_CALLS:
            body = _without_tools(body)
        async with engine.post(_ROUTE, json=body, headers=key) as answer:
            response = web.StreamResponse(status=answer.status)
            response.content_type = answer.content_type
            await response.prepare(request)
            async for piece in answer.content.iter_any():
                await response.write(piece)
        return response

    app = web.Application(client_max_size=0)  # The engine has limits of its own.
    app.router.add_post(_ROUTE, relay)
    # A cancelled handler closes its request to the engine, which then stops generating.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    async with ClientSession(address, timeout=ClientTimeout()) as engine:
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()


async def _with_picked_tool(body: Json, engine: ClientSession, key: dict[str, str]) -> Json:
    async def ask(route: str, request: Json) -> Json:
        async with engine.post(route, json=request, headers=key, raise_for_status=True) as answer:
            return dict(await answer.json())

    tools = menu.labelled(body["tools"])
    try:
        tokens = {(await ask("/tokenize", {"content": label}))["tokens"][0] for label in tools}
        reply = await ask(_ROUTE, menu.question(body["messages"][-1], tools, tokens))
    except ClientResponseError:
        return body  # A wrong key or too many tools: the engine says so again, to the caller.
    if picked := tools.get(reply["choices"][0]["message"]["content"]):
        messages = [*body["messages"], _OPENED_CALL]
        return body | {"messages": messages, "tools": [picked], "tool_choice": "required"}
    return _without_tools(body)


def _results_this_turn(body: Json) -> int:
    roles = (message["role"] for message in reversed(body["messages"]))
    return list(takewhile(lambda role: role != "user", roles)).count("tool")


def _without_tools(body: Json) -> Json:
    return {name: value for name, value in body.items() if name not in ("tools", "tool_choice")}
