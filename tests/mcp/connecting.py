"""The official Python client, over each transport, and a person who answers its questions."""

import os
from contextlib import asynccontextmanager

import httpx
from mcp import ClientSession, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from tests.support.programs import HOLODECK

YES = types.ElicitResult(action="accept", content={"approve": True})


class Person:
    def __init__(self, *answers):
        self.questions = []
        self._answers = list(answers)

    async def __call__(self, _, params):
        self.questions.append(params.message)
        answer = self._answers.pop(0)
        return answer() if callable(answer) else answer


@asynccontextmanager
async def over_http(url, person=None, headers=None):
    async with (
        httpx.AsyncClient(headers=headers, timeout=120) as http,
        streamable_http_client(f"{url}/mcp", http_client=http) as (read, write, _),
        ClientSession(read, write, elicitation_callback=person) as client,
    ):
        await client.initialize()
        yield client


@asynccontextmanager
async def over_stdio(*agents, log, person=None):
    arguments = ["serve", "--stdio", *map(str, agents)]
    server = StdioServerParameters(command=HOLODECK, args=arguments, env=dict(os.environ))
    async with (
        stdio_client(server, log) as (read, write),
        ClientSession(read, write, elicitation_callback=person) as client,
    ):
        await client.initialize()
        yield client


async def ask(client, message, session_id="s", tool="demo", **options):
    """The structured result, which the client has checked against the tool's schema."""
    result = await client.call_tool(tool, {"message": message, "session_id": session_id}, **options)
    assert not result.isError, result.content
    return result.structuredContent


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def call(message, id=1, session_id="s"):
    arguments = {"message": message, "session_id": session_id}
    return request("tools/call", id, name="demo", arguments=arguments, _meta={"progressToken": 0})


def hello(**capabilities):
    who = {"name": "test", "version": "1"}
    return request(
        "initialize", protocolVersion="2025-06-18", capabilities=capabilities, clientInfo=who
    )


def cancel(id=1):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}
