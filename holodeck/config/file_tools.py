"""Which agents can open their users' files, and so need not be sent them whole."""

from holodeck.config.schema import Agent
from holodeck.config.tools import CodeTool


def opens_files(agent: Agent) -> bool:
    """Whether it or a member of its team has a tool that reads the workspace."""
    return any(map(_has_reading_tool, (agent, *agent.team.values())))


def screens_files(agent: Agent) -> bool:
    """Whether all of a file must pass `redact` or a hook, which a preview would get it past."""
    members = (agent, *agent.team.values())
    return bool(agent.redact) or any(h.when == "input" for each in members for h in each.hooks)


def _has_reading_tool(agent: Agent) -> bool:
    claude = agent.claude
    has_built_ins = claude.file_system.read or claude.bash.enabled
    return (has_built_ins and agent.model.provider == "anthropic") or any(
        isinstance(tool, CodeTool) for tool in agent.tools
    )
