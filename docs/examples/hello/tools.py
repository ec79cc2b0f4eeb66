"""The agent's tools. The model sees each function's name, type hints and docstring."""

from datetime import datetime


def get_time() -> str:
    """Get the current date and time."""
    return datetime.now().strftime("%H:%M on %A, %d %B %Y")
