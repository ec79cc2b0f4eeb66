"""Turns every way of naming a file into an attachment, and keeps uploads for later turns."""

import time
from pathlib import Path

import msgspec
from anyio import to_thread
from msgspec.structs import replace
from ulid import ULID

from holodeck import attachments
from holodeck.config import Agent
from holodeck.errors import InvalidFileError
from holodeck.inputs import FileSource, check_id
from holodeck.store import Batch, Key, Store
from holodeck.values import Attachment, File, FileId, FileUrl

MAX_FILES = 10


async def attachment(source: FileSource, agent: Agent, store: Store, owner: str) -> Attachment:
    match source:
        case Attachment():
            return source
        case FileId():
            key = Key(agent.name, owner, check_id(source.id, "A file id"), "upload")
            if not (bodies := (await store.load(key)).bodies):
                raise InvalidFileError(f"No uploaded file has the id {source.id!r}.")
            return msgspec.json.decode(bodies[0], type=Attachment)
        case FileUrl():
            listed = agent.environment.get("HOLODECK_ATTACHMENT_HOSTS", "")
            hosts = listed.replace(",", " ").split()
            file = await attachments.download(source.url, agent, allowed_hosts=hosts)
        case File():
            file = source
        case _:
            file = await to_thread.run_sync(_read, Path(source))
    return await attachments.prepare(file, agent)


async def upload(source: FileSource, agent: Agent, store: Store, owner: str) -> FileId:
    key = Key(agent.name, owner, str(ULID()), "upload")
    prepared = replace(await attachment(source, agent, store, owner), file_id=key.id)
    await store.append(key, 0, Batch(msgspec.json.encode(prepared), prepared.name, time.time()))
    return FileId(key.id)


def _read(path: Path) -> File:
    """No more of the file than it takes for `prepare` to refuse it as too large."""
    try:
        with path.open("rb") as stream:
            data = stream.read(attachments.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidFileError(f"{path} cannot be read: {error.strerror}.") from None
    return File(path.name, data)
