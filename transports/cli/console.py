"""The two consoles. Neither reads markup or emoji codes in a string, so text stays text."""

from collections.abc import Iterable
from itertools import groupby

from rich.console import Console, RenderableType
from rich.text import Text

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def write(blocks: Iterable[RenderableType]) -> None:
    """Print to standard output. The terminal wraps long lines, so that they can be copied whole."""
    for is_text, run in groupby(blocks, lambda block: isinstance(block, Text)):
        out.print(*run, sep="\n", soft_wrap=is_text)
