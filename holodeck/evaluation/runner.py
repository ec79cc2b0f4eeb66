"""Runs an agent's test cases, several at a time, and gathers the report."""

import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import cast

import anyio
from anyio import to_thread
from msgspec.structs import replace

from holodeck.config import Agent
from holodeck.config.cases import Case, missing_files
from holodeck.evaluation.case_run import Bench, run_case
from holodeck.evaluation.graders import Graders
from holodeck.evaluation.judges import Judges
from holodeck.evaluation.metrics import Scorer
from holodeck.evaluation.results import CaseResult, Report, Summary
from holodeck.messages.errors import ConfigError
from holodeck.messages.values import Progress
from holodeck.runtime import Runtime
from holodeck.system.startup import Startup
from holodeck.tools.toolbox import Toolbox

_LONGEST_MADE_NAME = 50


async def run_tests(
    agent: Agent,
    *,
    timeout: float | None = None,
    force_ingest: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    on_start: Callable[[str], None] = lambda name: None,
    on_result: Callable[[CaseResult], None] = lambda result: None,
) -> Report:
    """Raises if no case can run. `timeout` bounds each turn, verdict and grader, in seconds."""
    if not agent.test_cases:
        raise ConfigError(
            f"{agent.name} has no test cases. Add `test_cases` or `test_cases_file` to its file."
        )
    # Better found before any tokens are spent.
    if missing := await to_thread.run_sync(missing_files, agent.test_cases):
        raise ConfigError("\n".join(missing))
    if timeout:
        agent = replace(agent, execution=replace(agent.execution, llm_timeout=timeout))
    started_at, started = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic()
    waiting = enumerate(agent.test_cases, 1)
    results: dict[int, CaseResult] = {}

    async def work(bench: Bench) -> None:
        for number, case in waiting:
            on_start(name := case.name or _made_name(number, case))
            results[number] = await run_case(bench, name, case)
            on_result(results[number])

    async with AsyncExitStack() as resources:
        bench = await _open_bench(agent, timeout, Startup(force_ingest, on_progress), resources)
        # Each worker frees its session's slot before it takes another, so none is ever refused.
        cap = bench.runtime.stats().max_sessions
        try:
            async with anyio.create_task_group() as workers:
                for _ in range(min(agent.execution.parallel_test_cases, cap)):
                    workers.start_soon(work, bench)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
    cases = tuple(results[number] for number in sorted(results))
    model, seconds = f"{agent.model.provider}/{agent.model.name}", time.monotonic() - started
    return Report(agent.name, model, started_at, round(seconds, 3), Summary.of(cases), cases)


async def _open_bench(
    agent: Agent, timeout: float | None, startup: Startup, resources: AsyncExitStack
) -> Bench:
    runtime = Runtime(
        agent,
        store="memory",
        recover=False,
        force_ingest=startup.force_ingest,
        on_progress=startup.on_progress,
    )
    await resources.enter_async_context(runtime)
    await runtime.start_backend()
    judges = Judges(agent, startup, timeout)
    resources.push_async_callback(judges.close)
    # Only the open toolbox knows an MCP server's tools. Graders import through it too, and so
    # see the very modules that the tools have changed.
    toolbox = cast(Toolbox, await runtime._models.toolbox())
    retrieval_tools = {name for name, tool in toolbox.tools.items() if tool.is_retrieval}
    scorer = Scorer(judges, Graders(agent.folder, toolbox.code, timeout))
    return Bench(runtime, scorer, retrieval_tools, timeout)


def _made_name(number: int, case: Case) -> str:
    opening = " ".join((case.turns[0] if case.turns else case).input.split())
    if len(opening) > _LONGEST_MADE_NAME:
        opening = f"{opening[: _LONGEST_MADE_NAME - 1].rstrip()}…"
    return f"#{number} {opening}".strip()
