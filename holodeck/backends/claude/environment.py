"""The subprocess's whole environment: the chosen credentials, a few basics, and our settings."""

import os
from collections.abc import Container, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from holodeck.backends.claude import scratch
from holodeck.config import Agent
from holodeck.recordings.tape import is_replaying

_BASICS = (
    "PATH HOME USER LOGNAME SHELL LANG LC_* TZ TMPDIR "
    "HTTP_PROXY HTTPS_PROXY NO_PROXY SSL_CERT_* NODE_EXTRA_CA_CERTS "
    "SYSTEMROOT SYSTEMDRIVE COMSPEC PATHEXT TEMP TMP USERPROFILE *APPDATA PROGRAMFILES "
    "ANTHROPIC_DEFAULT_*_MODEL CLAUDE_CODE_GIT_BASH_PATH "
    "CLAUDE_CODE_AUTO_COMPACT_WINDOW"
)

_SETTINGS = {
    "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
    "CLAUDE_AGENT_SDK_DISABLE_BUILTIN_AGENTS": "1",
    "ENABLE_TOOL_SEARCH": "false",
    # Work that outlasted its turn would have no gate to pass.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "CLAUDE_CODE_MAX_RETRIES": "2",
    # A refusal ends the turn. The CLI would ask again, or ask another model.
    "CLAUDE_CODE_DISABLE_REFUSAL_RETRY": "1",
    "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
    # An approved command runs in another process, so no `cd` may carry over to it.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
    # A tool bounds its own result.
    "MAX_MCP_OUTPUT_TOKENS": "200000",
    # The CLI would cut a tool's description short, and a rule at its end would be lost.
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": "1000000",
}

_SMALLEST_WINDOW, _LARGEST_WINDOW, _SUMMARY_ROOM = 100_000, 1_000_000, 20_000


class _Auth(NamedTuple):
    key: str | None
    """Where `model.api_key` goes."""
    endpoint: str = "ANTHROPIC_BASE_URL"
    """Where `model.endpoint` goes."""
    others: str = ""
    switch: str | None = None


_AUTH = {
    "api_key": _Auth("ANTHROPIC_API_KEY"),
    "oauth_token": _Auth("CLAUDE_CODE_OAUTH_TOKEN"),
    "custom": _Auth("ANTHROPIC_AUTH_TOKEN"),
    "bedrock": _Auth(
        "AWS_BEARER_TOKEN_BEDROCK",
        "ANTHROPIC_BEDROCK_BASE_URL",
        "AWS_* CLAUDE_CODE_SKIP_BEDROCK_AUTH",
        "CLAUDE_CODE_USE_BEDROCK",
    ),
    "vertex": _Auth(
        None,
        "ANTHROPIC_VERTEX_BASE_URL",
        "ANTHROPIC_VERTEX_PROJECT_ID CLOUD_ML_REGION VERTEX_REGION_* GCLOUD_PROJECT GOOGLE_CLOUD_* "
        "GOOGLE_APPLICATION_CREDENTIALS CLOUDSDK_CONFIG CLAUDE_CODE_SKIP_VERTEX_AUTH",
        "CLAUDE_CODE_USE_VERTEX",
    ),
    "foundry": _Auth(
        "ANTHROPIC_FOUNDRY_API_KEY",
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "ANTHROPIC_FOUNDRY_* AZURE_CLIENT_* AZURE_TENANT_ID AZURE_AUTHORITY_HOST "
        "AZURE_FEDERATED_TOKEN_FILE IDENTITY_ENDPOINT IDENTITY_HEADER "
        "CLAUDE_CODE_SKIP_FOUNDRY_AUTH",
        "CLAUDE_CODE_USE_FOUNDRY",
    ),
}


def credentials(agent: Agent) -> dict[str, str]:
    """The variables that the agent's `auth_provider` needs, and no other provider's."""
    model = agent.model
    if model.is_elsewhere and model.auth_provider in (None, "api_key", "oauth_token"):
        key = _AUTH[model.auth_provider or "api_key"].key
        # The server may need no key, but the CLI does not start without one.
        return {str(key): model.api_key or "none", "ANTHROPIC_BASE_URL": str(model.endpoint)}
    auth = _AUTH[model.auth_provider or ("api_key" if model.api_key else "oauth_token")]
    names = [auth.key or "", auth.endpoint, "ANTHROPIC_CUSTOM_HEADERS", *auth.others.split()]
    # Not `os.environ`, which may hold the `.env` of another agent of this process.
    variables = _pick(agent.environment, names) | ({auth.switch: "1"} if auth.switch else {})
    for name, value, standard in (
        (auth.key, model.api_key, "ANTHROPIC_API_KEY"),
        (auth.endpoint, model.endpoint, "ANTHROPIC_BASE_URL"),
    ):
        # Loading fills these two from Anthropic's own variables, which are not meant for a cloud.
        filled_in = value == agent.environment.get(standard, "").strip()
        if name and value and not (filled_in and (auth.switch or name in variables)):
            variables[name] = value
    return variables


def environment(agent: Agent, folder: Path) -> dict[str, str]:
    """Everything but the credentials."""
    variables = _pick({**os.environ, **agent.environment}, _BASICS.split()) | _SETTINGS
    for name in (scratch.MARK, "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_TMPDIR"):
        variables[name] = str(folder)
    # Only the CLI sees a subagent's stream, and the pings that come while a model thinks.
    variables["CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS"] = f"{agent.execution.llm_timeout * 2000:.0f}"
    if is_replaying():
        others = variables.get("no_proxy") or variables.get("NO_PROXY")
        variables["no_proxy"] = variables["NO_PROXY"] = ",".join(
            filter(None, ["127.0.0.1", others])
        )
        variables["DISABLE_AUTO_COMPACT"] = "1"  # Its request is not in the recording.
    if agent.model.max_tokens:
        variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(agent.model.max_tokens)
    return variables | _compaction(agent)


def _compaction(agent: Agent) -> dict[str, str]:
    """The CLI compacts at a percentage of a window, less the room that it keeps for a summary."""
    stated = agent.model.context_window
    if not (tokens := agent.history.summarise_at or (stated and stated * 3 // 4)):
        window, share = _LARGEST_WINDOW, 0.75  # It holds the window to the model's own.
    else:
        room = min(agent.model.max_tokens or _SUMMARY_ROOM, _SUMMARY_ROOM)
        window = min(max(tokens + 2 * _SUMMARY_ROOM, _SMALLEST_WINDOW), _LARGEST_WINDOW)
        share = min(tokens / (window - room), 1)
    return {
        "CLAUDE_CODE_AUTO_COMPACT_WINDOW": str(window),
        "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": f"{100 * share:f}",
    }


def sampling(agent: Agent, left_out: Container[str]) -> dict[str, float]:
    """The `temperature` and `top_p` to send."""
    # The API refuses these while the model thinks.
    if agent.claude.extended_thinking.enabled:
        return {}
    settings = {"temperature": agent.model.temperature, "top_p": agent.model.top_p}
    return {
        name: value
        for name, value in settings.items()
        if value is not None and name not in left_out
    }


def _pick(variables: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if value and any(fnmatchcase(name.upper(), pattern) for pattern in patterns)
    }
