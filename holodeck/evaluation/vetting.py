"""Finds the cases that could not do their job, before any tokens are spent on them."""

import re
from collections.abc import Collection, Iterator, Sequence

from holodeck.config import Agent
from holodeck.config.cases import AnyMetric, Case, Turn
from holodeck.config.unknown_keys import hint
from holodeck.evaluation.expected_tools import plain_name
from holodeck.evaluation.selection import named_cases
from holodeck.messages.errors import InvalidRequestError
from holodeck.messages.keys import check_id

_CLAUDES_OWN = re.compile(r"([A-Z][a-z]+)+")


def metrics_for(agent: Agent, case: Case, turn: Turn) -> Sequence[AnyMetric]:
    levels = turn.evaluations, case.evaluations, agent.evaluations.metrics
    return [each for each in next(level for level in levels if level is not None) if each.enabled]


def mistakes_in_cases(agent: Agent, *, strict: bool) -> Iterator[str]:
    team = [agent.name, *agent.team] if agent.team else []
    for case in named_cases(agent):
        try:
            check_id(case.owner or "default", "Its owner")
        except InvalidRequestError as error:
            yield f"Case {case.name}: {error}"
        for name in dict.fromkeys(_agents_named(case)):
            if name not in team:
                advice = f"Its agents are {', '.join(team)}." if team else "It has no team."
                yield f"Case {case.name}: {name} is no agent of {agent.name}'s team. {advice}"
        if strict and not _checks_something(agent, case):
            yield (
                f"Case {case.name} checks nothing. Give it `expected_tools`, `forbidden_tools`, a "
                "limit or `evaluations`. Only a metric reads its `ground_truth`."
            )


def unknown_tools(agent: Agent, offered: Collection[str]) -> Iterator[str]:
    """A ban on a tool that is not there would pass for ever."""
    models = [m for a in (agent, *agent.team.values()) for m in (a.model, *a.model.fallback)]
    has_claude = any(model.provider == "anthropic" for model in models)
    for case in named_cases(agent):
        for turn in (case, *case.turns):
            approved = turn.approve if isinstance(turn.approve, tuple) else ()
            for key, tools in {
                "forbidden_tools": turn.forbidden_tools,
                "approve": approved,
            }.items():
                for name in (plain_name(t if isinstance(t, str) else t.name) for t in tools):
                    if not (name in offered or (has_claude and _CLAUDES_OWN.fullmatch(name))):
                        advice = hint(name, offered)
                        yield f"Case {case.name}: {key}: no tool is named {name}.{advice}"


def _agents_named(case: Case) -> Iterator[str]:
    for turn in (case, *case.turns):
        tools = (*turn.expected_tools, *turn.forbidden_tools)
        names = (tool.agent for tool in tools if not isinstance(tool, str))
        yield from filter(None, (turn.expected_agent, *names))


def _checks_something(agent: Agent, case: Case) -> bool:
    return any(metrics_for(agent, case, turn) for turn in case.turns or [case]) or any(
        turn.expected_tools
        or turn.forbidden_tools
        or turn.expected_agent
        or turn.max_cost_usd is not None
        or turn.max_seconds is not None
        for turn in (case, *case.turns)
    )
