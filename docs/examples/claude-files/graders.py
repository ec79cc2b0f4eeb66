"""Checks what the agent left on disk, whatever its reply says."""

from pathlib import Path

from holodeck import GraderContext, GraderResult

ACTIONS = Path(__file__).parent / "workspace" / "actions.md"


def lists_open_actions(context: GraderContext) -> GraderResult:
    # A file from an earlier run proves nothing.
    if not any(call.name == "Write" and not call.is_error for call in context.tool_invocations):
        return GraderResult(0, reason="Nothing was written.")
    text = ACTIONS.read_text(encoding="utf-8").lower() if ACTIONS.exists() else ""
    open_actions, done = context.turn_config["open"], context.turn_config["done"]
    faults = [f"The {action} is missing." for action in open_actions if action not in text]
    faults += [f"The {action} is done, but listed." for action in done if action in text]
    score = 1 - len(faults) / len(open_actions + done)
    return GraderResult(score, passed=not faults, reason=" ".join(faults))
