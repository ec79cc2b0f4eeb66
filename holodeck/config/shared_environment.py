"""The one environment of a process, made from those of all the agents that run in it."""

import re
from collections.abc import Iterable, Sequence

from holodeck.config.credentials import SECOND_NAMES, VARIABLES
from holodeck.config.environment import PREFIX
from holodeck.config.schema import Agent, FunctionTool
from holodeck.messages.errors import ConfigError

_READ_BY_LIBRARIES = re.compile(r"OTEL_.*|SSL_CERT_(FILE|DIR)|(HTTPS?|ALL|NO)_PROXY", re.IGNORECASE)
_FOR_MODELS = {
    *(name for names in VARIABLES.values() for name in names.values()),
    *(*SECOND_NAMES.values(), "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"),
}


def process_variables(agents: Sequence[Agent]) -> dict[str, str]:
    """What `os.environ` must hold. Raises if an agent's Python code would read another's value.

    Models, MCP servers and `${NAME}` take an agent's own variables, so those may differ.
    """
    members = [member for agent in agents for member in (agent, *agent.team.values())]
    with_code = [each for each in members if _has_code(each)]
    variables: dict[str, str] = {}
    for member in (*with_code, *members):
        variables = {**member.environment, **variables}
    mistakes = []
    for name in [*variables]:
        readers = members if _READ_BY_LIBRARIES.fullmatch(name) else with_code
        if not (mistake := disagreement(name, readers)):
            continue
        if name in _FOR_MODELS or name.startswith(PREFIX):
            del variables[name]  # Each agent uses its own, and no tool may find another's.
        else:
            mistakes.append(mistake)
    if mistakes:
        advice = "A process has one environment. Use two names or one value, or run them apart."
        raise ConfigError("\n".join([*mistakes, advice]))
    return variables


def _has_code(agent: Agent) -> bool:
    has_tools = any(isinstance(tool, FunctionTool) for tool in agent.tools)
    return bool(has_tools or agent.lifespan or any(hook.file for hook in agent.hooks))


def disagreement(name: str, agents: Iterable[Agent]) -> str | None:
    """A sentence that names the agents which differ on a variable. It quotes no value."""
    holders = {each.environment[name]: each.name for each in agents if name in each.environment}
    if len(holders) < 2:
        return None
    return f"The .env files of {' and '.join(holders.values())} differ on {name}."
