"""The two consoles. Neither reads markup or emoji codes in a string, so text stays text."""

from collections.abc import Iterable
from itertools import groupby

from rich.console import Console, RenderableType
from rich.text import Text


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which means a mistake here.


out = _Console(markup=False, emoji=False, highlight=False)
err = _Console(markup=False, emoji=False, highlight=False, stderr=True)


def write(blocks: Iterable[RenderableType]) -> None:
    """Print to standard output. The terminal wraps long lines, so that they can be copied whole."""
    for is_text, run in groupby(blocks, lambda block: isinstance(block, Text)):
        out.print(*run, sep="\n", soft_wrap=is_text)
