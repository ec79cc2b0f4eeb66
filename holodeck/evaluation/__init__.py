"""Runs an agent's test cases and scores the replies. Only `__all__` is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from holodeck.evaluation.results import CaseResult, Check, Report, TurnResult

if TYPE_CHECKING:
    from holodeck.evaluation.runner import run_tests

__all__ = ["CaseResult", "Check", "Report", "TurnResult", "run_tests"]


def __getattr__(name: str) -> Any:
    # `import holodeck` comes through here for the graders' types, and must not load the runner.
    if name == "run_tests":
        return import_module("holodeck.evaluation.runner").run_tests
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
