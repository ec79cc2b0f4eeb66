"""`holodeck sessions usage`: sums the ledger of spend."""

from datetime import date
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter
from rich.cells import cell_len
from rich.text import Text

from holodeck import InvalidRequestError, Runtime, Usage, UsageReport
from transports.cli.commands.store_commands import DEFAULTS, Options, print_json, run
from transports.cli.terminal import wording
from transports.cli.terminal.console import write


def usage(
    *,
    by: Annotated[Literal["owner", "day", "model"], Parameter(help="What a row is.")] = "day",
    owner: Annotated[str | None, Parameter(help="This owner's alone, not everyone's.")] = None,
    since: Annotated[date | None, Parameter(help="The first day of UTC: YYYY-MM-DD.")] = None,
    until: Annotated[date | None, Parameter(help="The last day, which is included.")] = None,
    options: Options = DEFAULTS,
) -> None:
    """Sum turns, tokens and dollars, those of deleted conversations too."""

    async def work(runtime: Runtime) -> None:
        if since and until and since > until:
            raise InvalidRequestError(f"--since {since} is after --until {until}.")
        report = await runtime.usage(owner=owner, by=by, since=since, until=until)
        if options.json:
            print_json(msgspec.to_builtins(report))
        else:
            write(_table(report, by) if report.groups else [Text("Nothing was spent.")])

    run(work, options)


def _table(report: UsageReport, by: str) -> list[Text]:
    """No name or figure is cut or folded to fit the terminal."""
    rows = [
        (by.capitalize(), "Turns", "Tokens in", "Tokens out", "Cost"),
        *(_cells(name, spent) for name, spent in report.groups.items()),
        _cells("Total", report.total),
    ]
    first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    lines = [
        Text("  ".join([name + " " * (first - cell_len(name)), *map(str.rjust, figures, widths)]))
        for name, *figures in rows
    ]
    lines[0].style = lines[-1].style = "bold"
    if report.total.cost_usd is None:
        lines.append(Text("A cost is unknown where a model had no price. Give model.price.", "dim"))
    return lines


def _cells(name: str, spent: Usage) -> tuple[str, ...]:
    counts = spent.turns, spent.tokens_used.prompt_tokens, spent.tokens_used.completion_tokens
    cost = "unknown" if spent.cost_usd is None else wording.dollars(spent.cost_usd)
    return wording.exact(name), *(f"{number:,}" for number in counts), cost
