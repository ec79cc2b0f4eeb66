"""Names an agent's test cases, and picks some of them."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from holodeck.config import Agent
from holodeck.config.cases import Case
from holodeck.messages.errors import ConfigError

_LONGEST_MADE_NAME = 50


def named_cases(agent: Agent) -> list[Case]:
    cases = enumerate(agent.test_cases, 1)
    return [replace(case, name=case.name or _made_name(number, case)) for number, case in cases]


def select_cases(agent: Agent, words: Sequence[str] = (), limit: int | None = None) -> Agent:
    """The agent with the first `limit` cases whose name holds any of `words`, in any case."""
    wanted = [word.casefold() for word in words] or [""]
    named = [(str(case.name), case) for case in named_cases(agent)]
    # Recordings and comparisons tell namesakes apart by their order, so they run together.
    chosen = {lasting_name(name) for name, _ in named if any(w in name.casefold() for w in wanted)}
    cases = [case for name, case in named if lasting_name(name) in chosen]
    if agent.test_cases and not cases:
        raise ConfigError(f"No case's name holds {' or '.join(map(repr, words))}.")
    return replace(agent, test_cases=tuple(cases[:limit]))


def lasting_name(name: str) -> str:
    """A made name without its number, which changes when a case is added above."""
    return re.sub(r"^#\d+ ", "", name)


def _made_name(number: int, case: Case) -> str:
    opening = " ".join((case.turns[0] if case.turns else case).input.split())
    if len(opening) > _LONGEST_MADE_NAME:
        opening = f"{opening[: _LONGEST_MADE_NAME - 1].rstrip()}…"
    return f"#{number} {opening}".strip()
