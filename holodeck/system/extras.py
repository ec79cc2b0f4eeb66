"""Turns a missing optional dependency into an error that names its extra."""

from importlib.util import find_spec

from holodeck.messages.errors import HoloDeckError


def require(extra: str, module: str, purpose: str, error: type[HoloDeckError]) -> None:
    """Raise `error` unless the top-level `module`, which `extra` brings, is installed."""
    if find_spec(module) is None:
        raise error(
            f"{purpose} needs the '{extra}' extra. "
            f"Install holodeck-runtime again, as holodeck-runtime[{extra}]."
        )
