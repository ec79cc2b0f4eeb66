"""What the names of tools in a test case stand for."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from holodeck.config import Agent
from holodeck.tools.tool import Tool
from holodeck.tools.toolbox import Toolbox

CLAUDES_OWN = ("Agent", "Bash", "Edit", "Glob", "Grep", "Read", "WebSearch", "Write")


class ToolNames:
    """A name is a function's own, or that of a tool in the agent file, for all that it offers."""

    def __init__(self, agent: Agent, toolboxes: Mapping[str, Toolbox]) -> None:
        self._team = {agent.name: agent, **agent.team}
        self._toolboxes = toolboxes
        """By the name of their agents."""

    def tools(self, name: str, agent: str | None = None) -> list[Tool]:
        return [tool for tool in self._offered(agent) if name in (tool.name, *tool.aliases)]

    def functions(self, name: str, agent: str | None = None) -> set[str]:
        """The names that its calls carry."""
        return {tool.name for tool in self.tools(name, agent)} or {name}

    def known(self, agent: str | None = None) -> set[str]:
        """Every name that stands for something, in the whole team or for one of its agents."""
        names = {name for tool in self._offered(agent) for name in (tool.name, *tool.aliases)}
        for member in [self._team[agent]] if agent else self._team.values():
            if any(each.provider == "anthropic" for each in (member.model, *member.model.fallback)):
                names.update(CLAUDES_OWN)
            if member.workflow:
                names.update(_words_beside(member.workflow.file))
        return names

    def _offered(self, agent: str | None) -> list[Tool]:
        """Looked up each time, since an MCP server may change its list during a run."""
        toolboxes = [self._toolboxes[agent]] if agent else self._toolboxes.values()
        return [tool for each in toolboxes for tool in (each.withdrawn | each.tools).values()]


def _words_beside(file: Path) -> Iterator[str]:
    """Only running a workflow tells its steps. A name that its code never has is a slip, though."""
    for each in file.parent.glob("*.py"):
        source = each.read_text(errors="replace")
        yield from re.findall(r"\w+", source)
        yield from (quoted for _, quoted in re.findall(r"""(["'])(.*?)\1""", source))
