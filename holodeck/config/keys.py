"""The keys of an agent file that the schema's fields do not account for."""

import re
from difflib import get_close_matches

from holodeck.config.schema import Agent, HierarchicalTool, PromptTool, Subagent, VectorstoreTool

DERIVED = frozenset({"folder", "environment", "unset_variables"})
"""Fields that loading fills, and a file cannot set."""

FILE_KEYS: dict[type, tuple[str, ...]] = {
    Agent: ("test_cases_file",),
    Subagent: ("prompt_file",),
    PromptTool: ("file",),
    VectorstoreTool: ("database",),
    HierarchicalTool: ("database",),
}
"""Keys that loading consumes, and no field holds."""

IGNORED = frozenset(
    {
        "allow_unsafe",
        "azure_monitor",
        "context_model",
        "contextual_embeddings",
        "defer_loading",
        "deployment",
        "document_domain",
        "exact_weight",
        "i_understand_this_is_unsafe",
        "keyword_index",
        "session_memory_estimate_mib",
        "tool_filtering",
    }
)
"""HoloDeck's keys that have no effect here."""

RESTRICTING = {
    "approval": "Put `approval: required` on each tool that needs it.",
    "allowed_tools": "Put `allowed_tools` under `claude`.",
    "disallowed_tools": "Put `disallowed_tools` under `claude` or `openai`.",
    "excluded_commands": "Put `excluded_commands` under `claude.bash`.",
    "permission_mode": "Put `permission_mode` under `claude`.",
}
"""Keys that must never be dropped with only a warning, each with where it belongs."""

REFUSED = {
    "openai.permissions": "cannot be honoured. Use `openai.disallowed_tools` or `approval`.",
    "claude.permissions": "cannot be honoured. Use `claude.disallowed_tools` or `approval`.",
}


_SOUNDS_RESTRICTING = re.compile(r"(dis)?allowed|den(y|ied)|blocked|excluded|forbid|permission")


def loose(name: str) -> str:
    """The name without what people vary: case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).lower()


def restriction_advice(name: str, known: list[str]) -> str | None:
    """What to write instead, if an unknown key looks as if it were meant to restrict something."""
    candidates = {loose(key): key for key in [*known, *RESTRICTING]}
    close = get_close_matches(loose(name[:100]), candidates, 1, 0.75)
    meant = "approval" if "approv" in name.lower() else candidates[close[0]] if close else None
    if meant in RESTRICTING:
        return f"Did you mean {meant}?" if meant in known else RESTRICTING[meant]
    if meant is None and _SOUNDS_RESTRICTING.match(name.lower()):
        return f"The keys that restrict are {', '.join(RESTRICTING)}."
    return None
