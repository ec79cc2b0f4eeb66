"""Runs an agent's test cases, several at a time, and gathers the report."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import cast

import anyio
from anyio import to_thread
from msgspec.structs import replace

from holodeck.config import Agent
from holodeck.evaluation.case_run import UNSCORED, Bench, run_case, skipped_every_metric
from holodeck.evaluation.graders import Graders
from holodeck.evaluation.judges import Judges
from holodeck.evaluation.metrics import Scorer
from holodeck.evaluation.recorded import Recordings
from holodeck.evaluation.results import CaseResult, Report, Summary, over_runs
from holodeck.evaluation.selection import named_cases
from holodeck.evaluation.tool_names import ToolNames
from holodeck.evaluation.vetting import mistakes_in_cases, unknown_tools
from holodeck.messages.errors import ConfigError
from holodeck.messages.values import Progress
from holodeck.runtime import Runtime
from holodeck.system.startup import Startup
from holodeck.tools.toolbox import Toolbox


async def run_tests(
    agent: Agent,
    *,
    timeout: float | None = None,
    repeat: int = 1,
    record: str | os.PathLike[str] | None = None,
    replay: str | os.PathLike[str] | None = None,
    force_ingest: bool = False,
    is_selection: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    on_start: Callable[[str], None] = lambda name: None,
    on_result: Callable[[CaseResult], None] = lambda result: None,
) -> Report:
    """Raises if no case can run. `timeout` bounds each turn, verdict and grader, in seconds.

    `on_start` and `on_result` are told of each of a case's `repeat` runs. `record` names a folder
    to keep the models' replies in, and `replay` one to take them from. If `is_selection`, the cases
    are only some of the suite, and need not be ones to which its metrics apply.
    """
    if record and (replay or repeat > 1):
        raise ConfigError(
            "--record keeps one live run of each case, so it takes no --replay or --repeat."
        )
    if repeat < 1:
        raise ConfigError(f"Each case must run at least once, not {repeat} times.")
    if not agent.test_cases:
        raise ConfigError(
            f"{agent.name} has no test cases. Add `test_cases` or `test_cases_file` to its file."
        )
    # Better found before any tokens are spent.
    await to_thread.run_sync(_refuse, mistakes_in_cases(agent))
    if timeout:
        agent = _with_timeout(agent, timeout)
    started_at, started = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic()
    named = named_cases(agent)
    # Round by round, so that the runs of one case seldom meet in the tools that they share.
    waiting = enumerate(case for _ in range(repeat) for case in named)
    results: dict[int, CaseResult] = {}
    recordings = None
    if folder := record or replay:
        recordings = Recordings(Path(folder), agent, named, is_replay=not record)

    async def work(bench: Bench) -> None:
        for number, case in waiting:
            on_start(name := str(case.name))
            run = partial(run_case, bench, name, case)
            results[number] = await (recordings.run(case, run) if recordings else run())
            on_result(results[number])

    async with AsyncExitStack() as resources:
        if recordings:
            await resources.enter_async_context(recordings.opened(force_ingest=force_ingest))
        startup = Startup(force_ingest, on_progress)
        bench = await _open_bench(agent, timeout, startup, resources)
        # Each worker frees its session's slot before it takes another, so none is ever refused.
        cap = bench.runtime.stats().max_sessions
        try:
            async with anyio.create_task_group() as workers:
                for _ in range(min(agent.execution.parallel_test_cases, cap)):
                    workers.start_soon(work, bench)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
    runs = [results[number] for number in sorted(results)]
    if not is_selection and skipped_every_metric(runs):
        runs = [
            run.with_check(UNSCORED)
            if run.status == "passed" and skipped_every_metric([run])
            else run
            for run in runs
        ]
    cases = tuple(over_runs(runs[first :: len(named)]) for first in range(len(named)))
    model, seconds = f"{agent.model.provider}/{agent.model.name}", time.monotonic() - started
    return Report(agent.name, model, started_at, round(seconds, 3), Summary.of(cases), cases)


async def _open_bench(
    agent: Agent, timeout: float | None, startup: Startup, resources: AsyncExitStack
) -> Bench:
    runtime = Runtime(
        agent,
        store="memory",
        recover=False,
        notify=False,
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
    team = {m.agent.name: cast(Toolbox, await m.models.toolbox()) for m in runtime._members}
    _refuse(unknown_tools(agent, names := ToolNames(agent, team)))
    return Bench(runtime, scorer, retrieval_tools, names, timeout)


def _with_timeout(agent: Agent, seconds: float) -> Agent:
    team = {name: _with_timeout(member, seconds) for name, member in agent.team.items()}
    return replace(agent, execution=replace(agent.execution, llm_timeout=seconds), team=team)


def _refuse(mistakes: Iterable[str]) -> None:
    if message := "\n".join(dict.fromkeys(mistakes)):
        raise ConfigError(message)
