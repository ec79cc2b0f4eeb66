import json

import pytest

from holodeck import load_agent
from holodeck.evaluation.runner import run_tests
from tests.teams.conftest import team  # noqa: F401

ANY_REPLY = {"max_seconds": 600}


def checked(case):
    keys = {key for turn in (case, *case.get("turns", ())) for key in turn}
    return case | ANY_REPLY if keys <= {"name", "input", "turns", "files"} else case


@pytest.fixture
def run(write_agent):
    """Runs test cases on an agent with the given sections, and gives their results.

    A case that has only its messages gets a check that any reply passes.
    """

    async def run(*cases, provider="openai", timeout=None, **sections):
        cases = [case if "evaluations" in sections else checked(case) for case in cases]
        agent = load_agent(write_agent(provider, test_cases=cases, **sections))
        return (await run_tests(agent, timeout=timeout)).cases

    return run


@pytest.fixture
def check(run, model):
    """Gives one metric's outcome for a reply and, if it asks for one, the judge's verdict."""

    async def check(metric, reply, verdict=None, provider="openai", **keys):
        model.reply(reply)
        if verdict is not None:
            model.reply(verdict if isinstance(verdict, str) else json.dumps(verdict))
        # Some metric must read a ground truth, and this one asks no model.
        reader = [{"type": "standard", "metric": "equality"}] * ("ground_truth" in keys)
        case = {"input": "The question", "evaluations": [metric, *reader]} | keys
        (result,) = await run(case, provider=provider)
        return next(check for check in result.checks() if check.kind == "metric")

    return check
