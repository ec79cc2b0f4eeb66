"""Turns every way of naming a file into an attachment, and keeps uploads for later turns."""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from anyio import to_thread
from msgspec.structs import replace
from ulid import ULID

from holodeck import attachments
from holodeck.config import Agent
from holodeck.messages.errors import InvalidFileError, TooLargeError
from holodeck.messages.keys import check_id
from holodeck.messages.values import Attachment, File, FileId, FileSource, FileUrl
from holodeck.seam import Seam
from holodeck.storage import blobs
from holodeck.store import Batch, Key, Store

MAX_FILES = 10
MAX_MESSAGE_BYTES = 64 << 20
"""What one message's files may come to, as the model gets them."""


def check_count(files: int) -> None:
    if files > MAX_FILES:
        raise TooLargeError(f"A message takes at most {MAX_FILES} files.")


async def attach_all(
    sources: Sequence[FileSource], agent: Agent, store: Store, owner: str
) -> tuple[Attachment, ...]:
    """One message's files. An upload that it names twice is read once."""
    check_count(len(sources))
    uploads: dict[FileId, Attachment] = {}
    files, size = [], 0
    for source in sources:
        file = uploads.get(source) if isinstance(source, FileId) else None
        files.append(file := file or await _attachment(source, agent, store, owner))
        if isinstance(source, FileId):
            uploads[source] = file
        if (size := size + len(file.image or file.text)) > MAX_MESSAGE_BYTES:
            raise TooLargeError(f"A message's files come to at most {MAX_MESSAGE_BYTES >> 20} MB.")
    return tuple(files)


async def upload(source: FileSource, agent: Agent, store: Store, owner: str, seam: Seam) -> FileId:
    key, contents = Key(agent.name, owner, str(ULID()), "upload"), blobs.Blobs()
    file = await seam.screen_upload(await _attachment(source, agent, store, owner), owner)
    file = replace(file, file_id=key.id)
    body = msgspec.json.encode(await to_thread.run_sync(blobs.emptied, file, contents))
    await store.append(key, 0, Batch(body, file.name, time.time(), blobs=contents))
    return FileId(key.id)


async def _attachment(source: FileSource, agent: Agent, store: Store, owner: str) -> Attachment:
    match source:
        case Attachment(digest=None):
            return source
        case Attachment():
            raise InvalidFileError(f"{source.name} was read without its content.")
        case FileId():
            key = Key(agent.name, owner, check_id(source.id, "A file id"), "upload")
            if not (bodies := (await store.load(key)).bodies):
                raise InvalidFileError(f"No uploaded file has the id {source.id!r}.")
            stored = msgspec.json.decode(bodies[0], type=Attachment)
            return await blobs.Contents(store, key).file(stored)
        case FileUrl():
            listed = agent.environment.get("HOLODECK_ATTACHMENT_HOSTS", "")
            hosts = listed.replace(",", " ").split()
            file = await attachments.download(source.url, agent, allowed_hosts=hosts)
        case File():
            file = source
        case _:
            file = await attachments.read(Path(source))
    return await attachments.prepare(file, agent, owner=owner)
