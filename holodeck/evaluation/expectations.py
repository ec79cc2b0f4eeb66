"""Checks what a turn or a whole case expects beside its metrics: calls, files, cost and so on."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from holodeck.config.cases import Turn
from holodeck.evaluation.expected_tools import check_forbidden, check_tool
from holodeck.evaluation.results import Check, TurnResult, cost_of
from holodeck.evaluation.tool_names import ToolNames


def check_expectations(
    expected: Turn, results: Sequence[TurnResult], names: ToolNames
) -> Iterator[Check]:
    """`results` holds the one turn, or all of a case's."""
    calls = [call for result in results for call in result.tool_calls]
    yield from (check_tool(tool, calls, names) for tool in expected.expected_tools)
    yield from (check_forbidden(tool, calls, names) for tool in expected.forbidden_tools)
    yield from (_check_file(pattern, results) for pattern in expected.expected_files)
    if name := expected.expected_agent:
        if (answering := results[-1].agent) == name:
            yield Check("agent", f"agent {name}", "passed")
        else:
            yield Check("agent", f"agent {name}", "failed", f"The answer came from {answering}.")
    if expected.blocked is not None:
        blocked = any(result.blocked for result in results)
        reason = "A hook blocked it." if blocked else "No hook blocked it."
        yield Check(
            "reply", "blocked", "passed" if blocked == expected.blocked else "failed", reason
        )
    if (dollars := expected.max_cost_usd) is not None:
        if (cost := cost_of(results)) is None:
            yield Check(
                "limit", "cost", "error", "The model has no known price. Give it a `price`."
            )
        else:
            reason = f"It cost ${_plain(cost)}, and may cost ${_plain(dollars)}."
            yield Check("limit", "cost", "passed" if cost <= dollars else "failed", reason)
    if (allowed := expected.max_seconds) is not None:
        taken = sum(result.seconds for result in results)
        reason = f"It took {_plain(taken)} s, and may take {_plain(allowed)} s."
        yield Check("limit", "time", "passed" if taken <= allowed else "failed", reason)


def _check_file(pattern: str, results: Sequence[TurnResult]) -> Check:
    files, wanted = [file for result in results for file in result.files], pattern.lower()
    for file in files:
        names = (file.name.lower(), file.name.rpartition("/")[2].lower())
        # `*.sheet` is not to match the end of a workbook's type.
        forms = (*names, file.mime_type) if "/" in wanted else names
        if any(form == wanted or fnmatchcase(form, wanted) for form in forms):
            return Check("file", f"file {pattern}", "passed")
    given = ", ".join(file.name for file in files[:20]) or "no file"
    return Check("file", f"file {pattern}", "failed", f"The agent gave {given}.")


def _plain(number: float) -> str:
    return f"{number:.9f}".rstrip("0").rstrip(".")
