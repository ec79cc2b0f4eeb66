"""A small actor library on asyncio queues. It knows nothing of agents, and is not public."""

from actors.actor import Actor, Ref
from actors.feed import Cursor, Feed, LaggedError
from actors.mailbox import Letter, OverloadedError, StoppedError, Work
from actors.restart import CrashHistory, RestartPolicy

__all__ = [
    "Actor",
    "CrashHistory",
    "Cursor",
    "Feed",
    "LaggedError",
    "Letter",
    "OverloadedError",
    "Ref",
    "RestartPolicy",
    "StoppedError",
    "Work",
]
