"""A reply's files, for the protocols that carry their bytes."""

from collections.abc import Sequence
from contextlib import suppress

from holodeck import NotFoundError, Runtime, StoredFile

MAX_CARRIED_BYTES = 8 << 20
"""In one reply. Clients hold a message whole, and many refuse a long one."""


async def carried(runtime: Runtime, owner: str, files: Sequence[StoredFile]) -> dict[str, bytes]:
    """The bytes of those that fit, by their ids. The rest are to be fetched."""
    contents, room = {}, MAX_CARRIED_BYTES
    for file in files:
        if file.size <= room:
            with suppress(NotFoundError):  # The conversation has just been deleted.
                contents[file.id] = (await runtime.file(file.id, owner=owner)).data
                room -= file.size
    return contents
