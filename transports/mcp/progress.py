"""Tells a client what its call is doing, often enough that it need not give up waiting."""

import asyncio

from mcp import types

from holodeck import (
    ChildEvent,
    ReasoningChunk,
    TextChunk,
    ToolFinished,
    ToolProgress,
    ToolStarted,
)
from transports.mcp.client import Client

REPEAT_SECONDS = 10.0


class Progress:
    """Reports each change of activity, and repeats the last. Without a token it is silent."""

    def __init__(self, client: Client, token: types.ProgressToken | None) -> None:
        self._client = client
        self._token = token
        self._count = 0
        self._activity = ""
        self._repeat: asyncio.TimerHandle | None = None

    def follow(self, event: object) -> None:
        if activity := _activity(event):
            self.report(activity)

    def report(self, activity: str) -> None:
        if activity != self._activity:
            self._activity = activity
            self._send()

    def stop(self) -> None:
        if self._repeat:
            self._repeat.cancel()

    def _send(self) -> None:
        if self._token is None:
            return
        self.stop()
        self._count += 1
        params = types.ProgressNotificationParams(
            progressToken=self._token, progress=self._count, message=self._activity
        )
        self._client.notify("progress", params)
        self._repeat = asyncio.get_running_loop().call_later(REPEAT_SECONDS, self._send)


def _activity(event: object) -> str | None:
    match event:
        case TextChunk():
            return "Writing"
        case ReasoningChunk():
            return "Thinking"
        case ToolStarted():
            return f"Running {event.name}"
        case ToolProgress():
            return _steps(event) if event.call_id else event.message
        case ToolFinished():
            return f"Finished {event.name}"
        case ChildEvent():
            return (own := _activity(event.event)) and f"{event.agent}: {own}"
    return None


def _steps(tool: ToolProgress) -> str:
    """In words, since the call's own number may only rise, and a turn has many tools."""
    done = f"{tool.progress:g}" + (f" of {tool.total:g}" if tool.total else "")
    return f"{tool.message} ({done})" if tool.message else done
