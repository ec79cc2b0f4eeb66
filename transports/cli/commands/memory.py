"""`holodeck memory`: shows and deletes what the agent remembers of an owner."""

from typing import Annotated

from cyclopts import App, Parameter
from rich.text import Text

from holodeck import Fact, NotFoundError, Runtime
from transports.cli.commands.store_commands import DEFAULTS, Options, iso_time, print_json, run
from transports.cli.terminal import wording
from transports.cli.terminal.console import write
from transports.cli.terminal.safe_text import safe

memory = App(name="memory")
Owner = Annotated[str, Parameter(name="--owner", help="Whose memory this is.")]


@memory.command(name="list", sort_key=0)
def list_(*, owner: Owner = "default", options: Options = DEFAULTS) -> None:
    """List the facts, the oldest first."""

    async def work(runtime: Runtime) -> None:
        facts = await runtime.memory(owner=owner)
        if options.json:
            print_json(
                [{"id": f.id, "text": f.text, "created_at": iso_time(f.created_at)} for f in facts]
            )
        else:
            write([*map(_row, facts)] or [Text("Nothing is remembered.")])

    run(work, options)


@memory.command(sort_key=1)
def forget(
    id: Annotated[str, Parameter(help="The fact's id, as `list` shows it.")],
    /,
    *,
    owner: Owner = "default",
    options: Options = DEFAULTS,
) -> None:
    """Delete one fact."""

    async def work(runtime: Runtime) -> None:
        if not await runtime.forget(id, owner=owner):
            raise NotFoundError(f"There is no fact {id!r}. `holodeck memory list` shows their ids.")
        _report(1, options)

    run(work, options)


@memory.command(sort_key=2)
def clear(*, owner: Owner = "default", options: Options = DEFAULTS) -> None:
    """Delete every fact."""

    async def work(runtime: Runtime) -> None:
        _report(await runtime.forget(owner=owner), options)

    run(work, options)


def _row(fact: Fact) -> Text:
    kept = f"  {wording.moment(fact.created_at)}  "
    return Text.assemble((safe(fact.id), "cyan"), (kept, "dim"), safe(fact.text))


def _report(deleted: int, options: Options) -> None:
    if options.json:
        print_json({"deleted": deleted})
    else:
        write([Text(f"Deleted {wording.count(deleted, 'fact')}.")])
