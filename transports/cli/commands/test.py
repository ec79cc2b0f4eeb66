"""`holodeck test`: runs an agent's test cases, and exits with a code that can gate a release."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.validators import Number
from msgspec.structs import replace

from holodeck import ConfigError, HoloDeckError
from holodeck.evaluation import Report, compared, read_report, run_tests, select_cases
from transports.cli.commands import flags
from transports.cli.loading import load
from transports.cli.reports.formats import FORMAT_BY_SUFFIX, Format, render
from transports.cli.reports.scoreboard import case_progress, show_report
from transports.cli.terminal.asides import prints_aside
from transports.cli.terminal.console import err, out
from transports.cli.terminal.reporting import reporting, warnings_as_errors

PASSED, FAILED, BAD_CONFIG, EXECUTION_ERROR, EVALUATION_ERROR = range(5)

test = App(name="test", help="Run an agent's test cases.")


@test.default
@test.command
def run(
    agent: flags.AgentPath = flags.DEFAULT_AGENT,
    /,
    *,
    strict: Annotated[bool, Parameter(help="Make warnings errors.")] = False,
    keyword: Annotated[
        tuple[str, ...],
        Parameter(
            ["--keyword", "-k"],
            help="Run the cases whose name holds this. Repeat the flag for more.",
            show_default=False,
        ),
    ] = (),
    repeat: Annotated[
        int, Parameter(help="Run each case N times, for a pass rate.", validator=Number(gte=1))
    ] = 1,
    compare: Annotated[
        Path | None, Parameter(help="An earlier JSON report. Only a regression then fails.")
    ] = None,
    record: Annotated[
        Path | None, Parameter(help="Keep the models' replies in this folder.")
    ] = None,
    replay: Annotated[
        Path | None, Parameter(help="Run on the replies in this folder, with no key or provider.")
    ] = None,
    output: Annotated[
        tuple[Path, ...],
        Parameter(
            help="Write a report to this file. Repeat the flag for more.", show_default=False
        ),
    ] = (),
    format: Annotated[
        Format | None,
        Parameter(
            help="The report's format, if not by the file's ending (.json, .html, .md, .xml). "
            "Without `--output`, the report goes to standard output."
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        Parameter(help="Seconds for each turn, verdict and grader.", validator=Number(gt=0)),
    ] = None,
    parallel_test_cases: Annotated[
        int | None, Parameter(help="How many cases run at once.", validator=Number(gte=1))
    ] = None,
    limit: Annotated[
        int | None,
        Parameter(["--limit", "-n"], help="Run only the first N cases.", validator=Number(gte=1)),
    ] = None,
    force_ingest: flags.ForceIngest = False,
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    debug: flags.Debug = False,
) -> int:
    """Run an agent's test cases.

    Exit codes: 0 all passed, 1 some failed, 2 configuration error, 3 execution error,
    4 evaluation error.
    """
    with (
        reporting(
            debug=debug, quiet=quiet and not strict, bad_config=BAD_CONFIG, failure=EXECUTION_ERROR
        ),
        warnings_as_errors(strict) as stop_if_warned,
    ):
        files = {path: _format_of(path, format) for path in output}
        earlier = read_report(compare) if compare else None
        loaded = load(agent)
        execution = loaded.execution
        if not (verbose or quiet):
            verbose, quiet = execution.verbose, execution.quiet
        if parallel_test_cases:
            execution = replace(execution, parallel_test_cases=parallel_test_cases)
        loaded = select_cases(replace(loaded, execution=execution), keyword, limit)
        for path in files:
            _make_room_for(path)
        stop_if_warned()

        runs = len(loaded.test_cases) * repeat
        with prints_aside(), case_progress(runs, quiet) as progress:
            report = asyncio.run(
                run_tests(
                    loaded,
                    timeout=timeout,
                    repeat=repeat,
                    record=record,
                    replay=replay,
                    force_ingest=force_ingest,
                    is_selection=bool(keyword or limit),
                    on_progress=progress.on_step,
                    on_start=progress.on_start,
                    on_result=progress.on_result,
                )
            )
        if earlier:
            report = compared(report, earlier)
        try:
            for path, its_format in files.items():
                _write(report, its_format, path)
            if format and not files:
                _write(report, format, None)
        finally:
            show_report(report, err if format and not output else out, verbose=verbose, quiet=quiet)
        if (code := _exit_code(report)) == PASSED:
            stop_if_warned()
        return code


def _format_of(output: Path, given: Format | None) -> Format:
    if format := given or FORMAT_BY_SUFFIX.get(output.suffix.lower()):
        return format
    raise ConfigError(
        f"The ending of {output} names no format. "
        "Use .json, .html, .md or .xml, or add --format json, html, markdown or junit."
    )


def _make_room_for(output: Path) -> None:
    """A report that cannot be written is better found before the run than after it."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"The folder for {output} cannot be made: {error.strerror}.") from None
    if output.is_dir():
        raise ConfigError(f"{output} is a folder. Give --output the name of a file.")
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise ConfigError(f"{output} cannot be written: permission denied.")


def _write(report: Report, format: Format, output: Path | None) -> None:
    data = render(report, format).encode()
    if output is None:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
        return
    try:
        output.write_bytes(data)
    except OSError as error:
        raise HoloDeckError(f"{output} cannot be written: {error.strerror}.") from None


def _exit_code(report: Report) -> int:
    summary = report.summary
    if summary.execution_errors:
        return EXECUTION_ERROR
    if summary.evaluation_errors:
        return EVALUATION_ERROR
    if report.comparison:
        return FAILED if any(each.is_regression for each in report.comparison.changes) else PASSED
    return FAILED if summary.failed else PASSED
