"""Imports the functions that `hooks` and `lifespan` name, and finds hooks that could not hold."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from holodeck.config import Agent, redact
from holodeck.config.hooks import Hook, Lifespan
from holodeck.config.tools import McpTool, OpenApiTool
from holodeck.config.unknown_keys import hint
from holodeck.messages.errors import ConfigError
from holodeck.tools.function.imports import AgentCode
from holodeck.tools.function.tool import find_function
from holodeck.tools.names import CLAUDE_PREFIX

Function = Callable[..., Any]
ToolNames = Mapping[str, Collection[str] | None]
"""By agent, each name that its tools go by. None where they are not known."""

_PARAMETERS = {
    "input": ("text", "context"),
    "output": ("text", "context"),
    "before_tool": ("call", "context"),
    "after_tool": ("call", "context"),
    "instructions": ("context",),
}


def load_hook(agent: Agent, hook: Hook, code: AgentCode) -> Function | None:
    """A policy has no function. This blocks, and raises `ConfigError`."""
    if not (hook.file and hook.function):
        return None
    key = f"hooks[{agent.hooks.index(hook)}]"
    function = _load(agent, key, hook.file, hook.function, _PARAMETERS[hook.when], code)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"{key}: {hook.function} must return its value, and not yield it.")
    return function


def load_lifespan(agent: Agent, lifespan: Lifespan, code: AgentCode) -> Function:
    return _load(agent, "lifespan", lifespan.file, lifespan.function, (), code)


def _load(
    agent: Agent, key: str, file: Path, name: str, parameters: tuple[str, ...], code: AgentCode
) -> Function:
    try:
        function = find_function(file, name, code)
    except ConfigError as error:
        raise ConfigError(redact(agent, f"{key}: {error}")) from None
    try:
        inspect.signature(function).bind(*parameters)
    except (TypeError, ValueError):
        raise ConfigError(f"{key}: it is called as {name}({', '.join(parameters)}).") from None
    return function


def errors_in_code(agent: Agent, code: AgentCode) -> Iterator[str]:
    """For `holodeck check`, which enters no lifespan."""
    for each in filter(None, (*agent.hooks, agent.lifespan)):
        try:
            if isinstance(each, Hook):
                load_hook(agent, each, code)
            elif isinstance(each, Lifespan):
                load_lifespan(agent, each, code)
        except ConfigError as error:
            yield str(error)


def names_in_files(top: Agent) -> ToolNames:
    """What can be told without starting a server or fetching a specification."""
    return {
        agent.name: None
        if any(isinstance(tool, McpTool | OpenApiTool) for tool in agent.tools)
        else {prefix + tool.name for tool in agent.tools for prefix in ("", CLAUDE_PREFIX)}
        for agent in (top, *top.team.values())
    }


def mistakes(top: Agent, names: ToolNames) -> Iterator[str]:
    """Each hook that would silently see less than its entry says."""
    team = top, *top.team.values()
    for agent in team:
        reached = team if agent is top else (agent,)
        for number, hook in enumerate(agent.hooks):
            key = f"hooks[{number}]" if agent is top else f"{agent.name}: hooks[{number}]"
            if hook.when == "input" and hook not in top.hooks:
                yield f"{key}: clients reach a team through {top.name}, so put it in that file."
            yield from (f"{key}.tools: {each}" for each in _unknown_tools(hook, reached, names))
            yield from (f"{key}: {each}" for each in _unenforced(hook, reached))


def _unknown_tools(hook: Hook, agents: Collection[Agent], names: ToolNames) -> Iterator[str]:
    if not hook.tools or any(names[agent.name] is None for agent in agents):
        return
    known = {name for agent in agents for name in names[agent.name] or ()}
    known.update(name for agent in agents for name in _built_ins(agent)[0])
    for name in hook.tools:
        if name not in known:
            yield f"no tool is named {name}.{hint(name, sorted(known))}"


def _unenforced(hook: Hook, agents: Collection[Agent]) -> Iterator[str]:
    """The main agent can be stopped before it reads a result. A subagent cannot be restarted."""
    for agent in agents if hook.when == "after_tool" else ():
        if missed := [name for name in _built_ins(agent)[1] if name in (hook.tools or [name])]:
            yield (
                f"after_tool cannot hold for {', '.join(missed)} in the subagents of {agent.name}. "
                "Leave those out of the hook's `tools`, or out of each subagent's."
            )


def _built_ins(agent: Agent) -> tuple[list[str], list[str]]:
    """Claude's own tools that the agent may use, and those that its subagents may."""
    models = agent.model, *agent.model.fallback
    if not (model := next((each for each in models if each.provider == "anthropic"), None)):
        return [], []
    from holodeck.backends.claude.permissions import Permissions

    permissions = Permissions(replace(agent, model=model))
    below = {tool for name in agent.claude.agents for tool in permissions.subagent_tools(name)}
    return permissions.built_ins, sorted(below)
