"""Converts attached documents a few at a time, and remembers the recent ones."""

import hashlib
from collections.abc import Hashable

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar
from cachetools import TTLCache

from holodeck.attachments.converter import Converter
from holodeck.attachments.document import Document
from holodeck.attachments.dropping import unless_dropped
from holodeck.attachments.jobs import Job

MAX_TEXT_CHARACTERS = 1_000_000
MAX_CONVERSIONS_AT_ONCE = 2
REMEMBERED_CHARACTERS = 32_000_000
REMEMBERED_SECONDS = 3600


class _Conversions:
    def __init__(self) -> None:
        # Each conversion is a process, so a crowd of uploads has to queue.
        self.slots = CapacityLimiter(MAX_CONVERSIONS_AT_ONCE)
        # An OpenAI client sends a conversation's files again with every message.
        self.recent: TTLCache[Hashable, Document] = TTLCache(
            REMEMBERED_CHARACTERS, REMEMBERED_SECONDS, getsizeof=_size
        )


_of_this_loop = RunVar[_Conversions]("conversions")


async def convert(name: str, job: Job, timeout: float, owner: str) -> Document:
    """Owners share nothing, or a quick answer would tell one what another has sent."""
    if (conversions := _of_this_loop.get(None)) is None:
        _of_this_loop.set(conversions := _Conversions())
    digest = (await to_thread.run_sync(hashlib.sha256, job.data)).digest()
    key = (owner, digest, job.claimed_type, job.selection, job.may_preview)

    async def in_turn() -> Document:
        async with conversions.slots, Converter(timeout) as converter:
            return conversions.recent.get(key) or await converter.read(name, job)

    document = conversions.recent.get(key) or await unless_dropped(in_turn)
    conversions.recent[key] = document
    return document


def _size(document: Document) -> int:
    """Even an entry of one word takes room."""
    return 1000 + sum(len(part.text) + 20 for part in document.parts)
