"""The two consoles. Neither reads markup or emoji codes in a string, so text stays text."""

from rich.console import Console

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)
