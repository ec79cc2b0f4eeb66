"""Runs a Claude session without a runtime, and writes stream events that the script cannot."""

import json

from holodeck import load_agent
from holodeck.backends import BackendSelector
from holodeck.backends.protocols import SessionState


async def converse(path, history, *turns):
    """Each turn's events, from one backend session."""
    backend = await BackendSelector.create(load_agent(path))
    session = await backend.create_session(SessionState(history))
    try:
        return [[event async for event in session.send_streaming(*turn)] for turn in turns]
    finally:
        await session.close()
        await backend.teardown()


def frame(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def block(index, start, *deltas):
    return (
        frame("content_block_start", index=index, content_block=start)
        + b"".join(frame("content_block_delta", index=index, delta=delta) for delta in deltas)
        + frame("content_block_stop", index=index)
    )


def written_call(name, text):
    """A reply's only block: a call whose arguments are exactly this text."""
    start = {"type": "tool_use", "id": "toolu_raw", "name": f"mcp__holodeck_tools__{name}"}
    return block(0, start | {"input": {}}, {"type": "input_json_delta", "partial_json": text})


def ending(stop_reason, **usage):
    """The end of a reply whose blocks are closed, in place of the scripted model's own."""
    delta = frame("message_delta", delta={"stop_reason": stop_reason}, usage=usage)
    return delta + frame("message_stop")
