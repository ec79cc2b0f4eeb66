"""A provider's client on the scripted model, with no backend above it."""

import json
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from holodeck import ClientTool, providers
from holodeck.config import load_agent
from holodeck.messages.exchange import Reasoning
from holodeck.messages.values import Message, ToolCall

ADD = ClientTool("add", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}})
APIS = {
    "chat_completions": {"provider": "openai"},
    "responses": {"provider": "openai", "api": "responses"},
    "ollama": {"provider": "ollama"},
}


class Asker:
    """Asks as a backend does. A reply's `message` is what the journal would give back."""

    def __init__(self, client):
        self.client = client

    def stream(self, *history):
        messages = [Message("user", m) if isinstance(m, str) else m for m in history or ["Hi"]]
        encoded = [raw for message in messages for raw in self.client.encode(message)]
        return self.client.stream("Be brief.", encoded, [ADD])

    async def __call__(self, *history):
        *pieces, usage, end = [event async for event in self.stream(*history)]
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        reasoning = "".join(piece.text for piece in pieces if isinstance(piece, Reasoning))
        calls = [
            ToolCall(f"minted_{number}", call.name, json.loads(call.arguments or "{}"), result="ok")
            for number, call in enumerate(end.calls)
        ]
        message = Message("assistant", text, tool_calls=tuple(calls), reasoning=reasoning)
        return SimpleNamespace(
            text=text,
            reasoning=reasoning,
            usage=usage,
            finish_reason=end.finish_reason,
            calls=[(call.name, call.arguments) for call in calls],
            message=replace(message, signature=end.signature),
        )


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
async def connect(write_agent):
    """Gives an `Asker`. Keywords are keys of the model block, and `sections` the file's others."""
    clients = []

    def connect(api="chat_completions", sections=None, **block):
        block = APIS[api] | block
        agent = load_agent(write_agent(block["provider"], model=block, **sections or {}))
        clients.append(providers.connect(agent.model, agent))
        return Asker(clients[-1])

    yield connect
    for client in clients:
        await client.close()
