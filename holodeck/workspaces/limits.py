"""How much a workspace holds."""

from collections.abc import Collection

from holodeck.messages.errors import TooLargeError

MAX_BYTES = 256 << 20
MAX_FILES = 5000


def check(sizes: Collection[int]) -> None:
    if len(sizes) > MAX_FILES or sum(sizes) > MAX_BYTES:
        raise too_large()


def too_large() -> TooLargeError:
    return TooLargeError(
        f"A conversation's workspace holds at most {MAX_BYTES >> 20} MB, in {MAX_FILES:,} files."
    )
