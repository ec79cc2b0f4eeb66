"""`holodeck check`: validates an agent file, and with `--live` tries its models."""

import asyncio
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from holodeck import Agent
from holodeck.checks import Finding, check_agent, check_live
from transports.cli.commands import flags
from transports.cli.loading import load
from transports.cli.terminal.asides import prints_aside
from transports.cli.terminal.console import out, write
from transports.cli.terminal.progress import progress_display
from transports.cli.terminal.reporting import reporting, show_warning, warnings_as_errors
from transports.cli.terminal.safe_text import safe
from transports.cli.terminal.wording import count, runs_on

_OUTCOMES = {"works": ("ok", "green"), "warns": ("note", "yellow"), "fails": ("FAIL", "bold red")}


def check(
    agent: flags.AgentPath = flags.DEFAULT_AGENT,
    *,
    live: Annotated[
        bool, Parameter(help="Also send each model one small turn, and say what works.")
    ] = False,
    strict: Annotated[bool, Parameter(help="Make warnings errors.")] = False,
    debug: flags.Debug = False,
) -> int:
    with reporting(debug=debug, failure=1), warnings_as_errors(strict) as stop_if_warned:
        loaded = load(agent)
        with prints_aside():
            warnings = check_agent(loaded)
        for warning in warnings:
            show_warning(warning)
        stop_if_warned()
        summary = (
            f"{agent} is valid: {loaded.name} {'as a' if loaded.workflow else 'on'} "
            f"{runs_on(loaded)}, "
            f"with {count(len(loaded.tools), 'tool')} "
            f"and {count(len(loaded.test_cases), 'test case')}."
        )
        write([Text(safe(summary))])
        code = _try_models(loaded, strict=strict) if live else 0
        stop_if_warned()
        return code


def _try_models(agent: Agent, *, strict: bool) -> int:
    write([Text("Sending each model one small turn…", "dim")])
    with prints_aside(), progress_display() as on_progress:
        found = asyncio.run(check_live(agent, on_progress))
    for heading, findings in found.items():
        write([Text(f"\n{safe(heading)}", "bold")])
        _show(findings)
    failing = ("fails", "warns") if strict else ("fails",)
    failures = sum(each.outcome in failing for findings in found.values() for each in findings)
    verdict = f"{count(failures, 'check')} failed." if failures else "The agent is ready."
    write([Text(f"\n{verdict}", "bold red" if failures else "bold green")])
    return 1 if failures else 0


def _show(findings: list[Finding]) -> None:
    for finding in findings:
        word, style = _OUTCOMES[finding.outcome]
        label = Text.assemble("  ", (f"{word:6}", style), f"{finding.part:12}")
        for line in safe(finding.explanation).split("\n"):
            room = max(out.width - len(label), 20)
            for row in Text(line).wrap(out, room) if out.is_terminal else [Text(line)]:
                row.rstrip()
                write([label + row])
                label = Text(" " * len(label))
