"""How retrieved passages read in the terminal: a line each under a reply, or whole."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from holodeck import Source
from transports.cli.terminal.safe_text import safe
from transports.cli.terminal.wording import exact

_MOST_LISTED = 5
_LINE = 78


def listed(sources: Sequence[Source]) -> Iterator[Text]:
    """The first few, each with as much of its beginning as fits on a line."""
    if sources:
        yield Text("Sources (/sources shows them in full):", "dim")
    for number, source in enumerate(sources[:_MOST_LISTED], 1):
        line = Text(f"  [{number}] {_place(source)}", "dim")
        beginning = Text(" ".join(safe(source.text[:1000]).split()), "italic")
        if (room := _LINE - line.cell_len - 2) >= 15:
            beginning.truncate(room, overflow="ellipsis")
            line += Text(": ") + beginning
        yield line
    if len(sources) > _MOST_LISTED:
        yield Text(f"  and {len(sources) - _MOST_LISTED:,} more", "dim")


def whole(number: int, source: Source, remark: str = "") -> Iterator[Text]:
    yield Text()
    yield Text.assemble((f"[{number}] {_place(source)}", "cyan"), (remark, "dim"))
    yield Text("\n".join(f"    {line}".rstrip() for line in safe(source.text).split("\n")))


def all_whole(sources: Sequence[Source]) -> list[Text]:
    lines = [line for number, each in enumerate(sources, 1) for line in whole(number, each)]
    return lines or [Text("The last reply has no sources.", "dim")]


def _place(source: Source) -> str:
    return exact(" > ".join(filter(None, (source.file, source.location))))
