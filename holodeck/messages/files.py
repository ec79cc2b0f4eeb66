"""How a journal names files, whose bytes are blobs in the store."""

from msgspec import Struct


class StoredFile(Struct, frozen=True):
    """A file that a tool has given or written. `Runtime.file` reads it by its id."""

    id: str
    name: str
    mime_type: str
    size: int


class Blob(Struct, frozen=True, array_like=True, gc=False):
    """A file's content. That of an empty file is not stored."""

    digest: str
    size: int


Listing = dict[str, Blob]
"""A workspace's files, by their paths in it."""
Changes = dict[str, Blob | None]
"""What some paths now hold. A file that is gone holds None."""


class CallFiles(Struct, frozen=True):
    """What is to be stored with a call's result."""

    shown: tuple[StoredFile, ...] = ()
    changes: Changes = {}
    blobs: dict[str, bytes] = {}


class ChangedFile(Struct, frozen=True):
    """What a delegate has made of one path in its copy of the workspace."""

    path: str
    before: Blob | None
    after: Blob | None
