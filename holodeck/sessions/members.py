"""The agents that can answer in a runtime's sessions: its own, and the rest of its team."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from holodeck.backends.models import Models
from holodeck.config.schema import Agent, AgentTool
from holodeck.config.team import under
from holodeck.journal.next_step import Policy
from holodeck.sessions.requests import RequestNotes
from holodeck.system.startup import Startup


@dataclass(frozen=True, slots=True)
class Member:
    agent: Agent
    models: Models
    policy: Policy
    requests: RequestNotes

    @classmethod
    def of(cls, agent: Agent, models: Models) -> Self:
        return cls(agent, models, Policy.of(agent), RequestNotes(agent))

    def delegates_with(self, tool: str) -> bool:
        return any(
            isinstance(each, AgentTool) and each.name == tool and not each.handoff
            for each in self.agent.tools
        )


class Members:
    def __init__(self, models: Models, startup: Startup, max_messages: int | None) -> None:
        top = models.agents[0]
        self.top = Member.of(top, models)
        self._by_name = {top.name: self.top}
        self._is_team = any(isinstance(tool, AgentTool) and tool.file for tool in top.tools)
        # The cap on sessions is a cap on subprocesses only if Claude is at the top.
        is_capped = top.model.provider == "anthropic"
        for name, agent in top.team.items():
            agent = under(top, agent)
            own = Models(
                agent, replace(startup, kernel=None), None, max_messages, is_capped=is_capped
            )
            self._by_name[name] = Member.of(agent, own)

    def __iter__(self) -> Iterator[Member]:
        return iter(self._by_name.values())

    def __getitem__(self, name: str | None) -> Member:
        """A turn may name an agent that a restart or a reload has taken away."""
        return self._by_name.get(name or "", self.top)

    def first_known(self, *names: str | None) -> str | None:
        """The name to record for a turn. An agent that has left the file is passed over."""
        if not self._is_team:
            return None
        return next((name for name in names if name in self._by_name), self.top.agent.name)

    async def start(self) -> None:
        await asyncio.gather(*(member.models.main.get() for member in self))

    def diagnostics(self) -> Iterator[str]:
        for member in self:
            for problem in member.models.main.diagnostics():
                yield problem if member is self.top else f"{member.agent.name}: {problem}"

    async def close(self) -> None:
        await asyncio.gather(*(member.models.close() for member in self))
