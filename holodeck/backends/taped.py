"""Puts any backend's session on a tape, which records its replies or holds them for a replay."""

import hashlib
from collections.abc import AsyncGenerator

import msgspec
from msgspec.structs import replace

from holodeck.backends.protocols import AgentSession, BackendEvent, TurnContext
from holodeck.config.schema import Agent, Subagent
from holodeck.messages.exchange import Asking
from holodeck.messages.values import Attachment
from holodeck.recordings.format import Request
from holodeck.recordings.tape import Take, Tape


class TapedSession(AgentSession):
    """What comes of tools' results may differ: `recalled` facts, and the turns to summarise."""

    def __init__(
        self, session: AgentSession, tape: Tape, agent: Agent, recalled: str, *, is_summary: bool
    ) -> None:
        self._session, self._agent, self._recalled = session, agent, recalled
        # Whether a summary is ready before a case ends is a matter of timing.
        self._tape = tape.lenient() if is_summary else tape
        self._is_summary = is_summary

    async def send_streaming(
        self, message: str, turn: TurnContext | None = None
    ) -> AsyncGenerator[BackendEvent, None]:
        given, take = turn or TurnContext(), Take(self._tape)

        def on_request(asking: Asking) -> None:
            given.on_request(asking)
            if not take.request:
                take.begin(self._request(asking, message, given))

        context = replace(given, on_request=on_request, take=take)
        stream = self._session.send_streaming(message, context)
        try:
            async for event in stream:
                yield event
        except Exception as error:
            if not take.is_replay:
                self._tape.fault = self._tape.fault or str(error)
            raise
        finally:
            if isinstance(stream, AsyncGenerator):
                await stream.aclose()
        take.end()

    def _request(self, asking: Asking, message: str, turn: TurnContext) -> Request:
        agent, instructions = self._agent, asking.instructions
        if self._recalled:
            instructions = instructions.replace(f"\n\n{self._recalled}", "")
        subagents = agent.claude.agents if agent.model.provider == "anthropic" else {}
        return Request(
            f"{agent.model.provider}/{agent.model.name}",
            instructions,
            "" if self._is_summary else message,
            tuple(map(_fingerprint, turn.files)),
            {tool.pop("name"): tool for tool in msgspec.json.decode(asking.tools)},
            agent.response_format,
            {name: _described(each) for name, each in subagents.items()},
        )


def _described(subagent: Subagent) -> dict[str, object]:
    return {key: getattr(subagent, key) for key in ("description", "prompt", "tools", "model")}


def _fingerprint(file: Attachment) -> str:
    return f"{file.name} {hashlib.sha256(file.image or file.text.encode()).hexdigest()[:16]}"
