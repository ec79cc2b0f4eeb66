from contextlib import closing

import pytest

from holodeck.evaluation.graders import Graders
from holodeck.evaluation.results import EvaluationError
from holodeck.tools.function.imports import AgentCode
from tests.support.model import Call

GRADER = {"type": "code", "grader": "graders:grade"}


@pytest.fixture
def grader(tmp_path):
    def write(body, kind="def"):
        head = "import numpy\nfrom holodeck import GraderResult"
        (tmp_path / "graders.py").write_text(f"{head}\n{kind} grade(context):\n    {body}\n")

    return write


@pytest.mark.parametrize(
    ("returned", "status", "score"),
    [
        ("True", "passed", 1),
        ("numpy.float32(1) > 2", "failed", 0),
        ("0.5", "passed", 0.5),
        ("0.49", "failed", 0.49),
        ("GraderResult(0.1, True)", "passed", 0.1),
        ("GraderResult(score=0.9, passed=False)", "failed", 0.9),
        ("GraderResult(1, details={'odd': {1j}, 2: float('nan')})", "passed", 1),
        ("None", "error", None),
        ("'yes'", "error", None),
        ("7", "error", None),
        ("float('nan')", "error", None),
        ("GraderResult(1, 'a reason in the wrong place')", "error", None),
    ],
)
async def test_a_grader_returns_a_bool_a_score_or_a_result(check, grader, returned, status, score):
    grader(f"return {returned}")
    outcome = await check(GRADER, "Hello")
    assert (outcome.status, outcome.score) == (status, score)


async def test_a_grader_may_be_async(check, grader):
    grader("return context.agent_response == 'Hello'", "async def")
    assert (await check(GRADER, "Hello")).status == "passed"


@pytest.mark.parametrize(
    ("body", "name", "reason"),
    [
        ("return {}['x']", "graders:grade", "raised KeyError on line 4: 'x'"),
        ("raise SystemExit(0)", "graders:grade", "SystemExit"),
        ("import pytest; pytest.fail('No')", "graders:grade", "raised Failed on line 4: No"),
        ("next(iter(()))", "graders:grade", "StopIteration"),
        ("return (", "graders:grade", "graders.py:4"),
        ("pass", "graders:grad", "Did you mean grade?"),
        ("pass", "nowhere:grade", "nowhere.py does not exist"),
    ],
)
async def test_a_broken_grader_is_an_error_that_says_why(check, grader, body, name, reason):
    grader(body)
    outcome = await check({"type": "code", "grader": name}, "Hello")
    assert outcome.status == "error"
    assert reason in outcome.reason


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("def", "import threading; threading.Event().wait(60)"),
        ("async def", "import asyncio; await asyncio.Event().wait()"),
    ],
)
async def test_the_timeout_gives_up_on_a_grader_that_hangs(grader, tmp_path, kind, body):
    grader(body, kind)
    with (
        closing(AgentCode(tmp_path)) as code,
        pytest.raises(EvaluationError, match=r"more than 0\.2 s"),
    ):
        await Graders(tmp_path, code, 0.2).grade("graders:grade", None)


async def test_a_grader_in_a_package_sees_the_turn_and_the_tools_state(run, model, tmp_path):
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks" / "orders.py").write_text(
        "import dataclasses, tools\n"
        "from holodeck import GraderResult\n"
        "def grade(c): return GraderResult(1, details=dataclasses.asdict(c) | {'sent': tools.SENT})"
    )
    model.reply("Hello")
    model.reply(Call("ship", {"number": 7}))
    model.reply("Done")
    last = {
        "input": "Ship 7",
        "ground_truth": "Shipped",
        "retrieval_context": ["A rule"],
        "turn_config": {"b": 2},
        "evaluations": [{"type": "code", "grader": "checks.orders:grade"}],
    }
    (case,) = await run(
        {"name": "ships", "turn_config": {"a": 1}, "turns": [{"input": "Hi"}, last]},
        functions="SENT = []\ndef ship(number: int):\n    SENT.append(number)\n    return 'ok'",
    )
    assert case.turns[1].checks[0].details == {
        "turn_input": "Ship 7",
        "agent_response": "Done",
        "ground_truth": "Shipped",
        "tool_invocations": [
            {
                "name": "ship",
                "args": {"number": 7},
                "result": "ok",
                "is_error": False,
                "agent": None,
            }
        ],
        "retrieval_context": ["A rule"],
        "turn_index": 1,
        "test_case_name": "ships",
        "turn_config": {"a": 1, "b": 2},
        "parsed": None,
        "files": [],
        "sent": [7],
    }
