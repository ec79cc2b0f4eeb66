import json

import pytest

from holodeck import load_agent
from holodeck.evaluation.runner import run_tests
from tests.teams.conftest import team  # noqa: F401


@pytest.fixture
def run(write_agent):
    """Runs test cases on an agent with the given sections, and gives their results."""

    async def run(*cases, provider="openai", timeout=None, **sections):
        agent = load_agent(write_agent(provider, test_cases=list(cases), **sections))
        return (await run_tests(agent, timeout=timeout)).cases

    return run


@pytest.fixture
def check(run, model):
    """Gives one metric's outcome for a reply and, if it asks for one, the judge's verdict."""

    async def check(metric, reply, verdict=None, provider="openai", **keys):
        model.reply(reply)
        if verdict is not None:
            model.reply(verdict if isinstance(verdict, str) else json.dumps(verdict))
        case = {"input": "The question", "evaluations": [metric]} | keys
        (result,) = await run(case, provider=provider)
        (outcome,) = result.turns[0].checks
        return outcome

    return check
