"""Turns the agent file into the SDK's options, and writes the files that they refer to."""

import json
import os
import re
from collections.abc import Container
from pathlib import Path
from typing import Any, cast

from claude_agent_sdk import AgentDefinition, ClaudeAgentOptions, ThinkingConfig

from holodeck.backends.claude import sandbox
from holodeck.backends.claude.environment import credentials, environment, sampling
from holodeck.backends.claude.permissions import ANSWER_TOOL, Permissions
from holodeck.config import Agent
from holodeck.config.schema import CLAUDE_MAX_TURNS
from holodeck.recordings.tape import current_deck

_BEFORE_CLAUDE_5 = re.compile(r"claude-([a-z]+-)?[34]\b")
_USER_SETTINGS = ("settings.json", "CLAUDE.md", "rules")
_INSTRUCTIONS = ("CLAUDE.md", "CLAUDE.local.md", ".claude/**")


def prepare(
    agent: Agent, permissions: Permissions, folder: Path, left_out: Container[str]
) -> ClaudeAgentOptions:
    """The options of a subprocess whose private folder is `folder`. This touches the disk."""
    claude = agent.claude
    # A command line would be too short for some instructions, and anyone can read it.
    instructions = folder / "instructions.txt"
    instructions.write_text(system_prompt(agent, permissions), encoding="utf-8")
    secrets, folders = credentials(agent), permissions.folders
    rules, variables = for_built_ins(agent, permissions, folder, secrets)
    if "user" in claude.setting_sources:
        for name in _USER_SETTINGS:
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(Path.home() / ".claude" / name)
    # After a result of these, the CLI lets an empty reply stand and does not ask again.
    variables["CLAUDE_CODE_TERMINAL_MCP_TOOLS"] = ",".join(
        [*permissions.served, *permissions.built_ins]
    )
    if settings := sampling(agent, left_out):
        variables["CLAUDE_CODE_EXTRA_BODY"] = json.dumps(settings)
    if "effort" in left_out:
        variables["CLAUDE_CODE_EFFORT_LEVEL"] = "unset"
    flags: dict[str, str | None] = {"system-prompt-snapshot": "off"}
    reads_project = False
    if folders.start != folders.shared:
        # Settings can run commands, so none may come from a folder that a user fills.
        flags["project-config-root"] = str(folders.shared)
        if reads_project := not {"project", "local"}.isdisjoint(claude.setting_sources):
            variables["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
    if agent.redact:
        # The CLI would write each reply to disk, and send its own summaries, unredacted.
        flags["no-session-persistence"] = None
        variables["DISABLE_COMPACT"] = "1"
    return ClaudeAgentOptions(
        model=agent.model.name,
        fallback_model=claude.fallback_model,
        system_prompt={"type": "file", "path": str(instructions)},
        extra_args=flags,
        cwd=folders.start,
        add_dirs=[folders.shared] if reads_project else [],
        env=variables,
        tools=permissions.built_ins,
        permission_mode="default",
        strict_mcp_config=True,
        setting_sources=list(claude.setting_sources),
        settings=str(rules),
        agents={
            name: AgentDefinition(
                subagent.description,
                subagent.prompt,
                tools=permissions.subagent_tools(name),
                model=subagent.model,
            )
            for name, subagent in claude.agents.items()
        },
        thinking=_thinking(agent),
        effort=cast("Any", claude.effort),
        max_turns=claude.max_turns or CLAUDE_MAX_TURNS,
        include_partial_messages=True,
        verbatim_prompts=True,
        forward_subagent_text=current_deck.get() is not None,
    )


def for_built_ins(
    agent: Agent, permissions: Permissions, folder: Path, secrets: dict[str, str]
) -> tuple[Path, dict[str, str]]:
    """The settings file and the environment of a subprocess that runs them. This blocks."""
    folders, names = permissions.folders, [*filter(str.isidentifier, secrets)]
    searches = folders.is_sandboxed or not {"Grep", "Glob"}.isdisjoint(permissions.built_ins)
    private = folders.private_paths() if searches else []
    settings: dict[str, Any] = {
        "permissions": {"deny": [*folders.search_rules(private)]},
        "attribution": {"commit": "", "pr": ""},
    }
    variables = environment(agent, folder) | secrets
    if folders.is_sandboxed:
        settings["sandbox"] = sandbox.settings(agent, folders, private, names)
        # Commands may write in a part of this folder, which all owners would otherwise share.
        variables["TMPDIR"] = str(folder)
    if folders.start != folders.shared:
        above = (str(each / name) for each in folders.start.parents for name in _INSTRUCTIONS)
        settings["claudeMdExcludes"] = [f"{folders.start}/**", *above]
        # The CLI runs git outside the sandbox, and a repository's settings can name a command.
        variables["GIT_DIR"] = os.devnull
        names.append("GIT_DIR")
    rules, before_commands = folder / "rules.json", folder / "before-commands.sh"
    rules.write_text(json.dumps(settings))
    before_commands.write_text(f"unset {' '.join(names)}\n" if names else "")
    return rules, variables | {"CLAUDE_ENV_FILE": str(before_commands)}


def _thinking(agent: Agent) -> ThinkingConfig | None:
    thinking = agent.claude.extended_thinking
    if thinking.enabled:
        # The CLI gives adaptive thinking, in place of the budget, to a model that wants it.
        return {"type": "enabled", "budget_tokens": thinking.budget_tokens, "display": "summarized"}
    # From Claude 5 on, these levels need thinking. With that off, the CLI would send `high`.
    if agent.claude.effort in ("xhigh", "max") and not _BEFORE_CLAUDE_5.search(agent.model.name):
        return None
    return {"type": "disabled"}


def system_prompt(agent: Agent, permissions: Permissions) -> str:
    # The SDK's `output_format` is not used, since it would add its own repairs to our one.
    if permissions.answer_tools:
        demand = f"Give your final answer by calling the {ANSWER_TOOL} tool."
    elif agent.response_format:
        schema = json.dumps(agent.response_format, ensure_ascii=False)
        demand = f"Your final answer must be nothing but JSON that fits this schema:\n{schema}"
    else:
        return agent.instructions
    return f"{agent.instructions}\n\n{demand}"
