"""Turns every way of naming a file into an attachment, and keeps uploads for later turns."""

import time
from pathlib import Path

import msgspec
from msgspec.structs import replace
from ulid import ULID

from holodeck import attachments
from holodeck.config import Agent
from holodeck.messages.errors import InvalidFileError, TooLargeError
from holodeck.messages.keys import check_id
from holodeck.messages.values import Attachment, File, FileId, FileUrl
from holodeck.sessions.inputs import FileSource
from holodeck.store import Batch, Key, Store

MAX_FILES = 10
MAX_MESSAGE_BYTES = 64 << 20
"""What one message's files may come to, as the model gets them."""


def check_count(files: int) -> None:
    if files > MAX_FILES:
        raise TooLargeError(f"A message takes at most {MAX_FILES} files.")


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
            file = await attachments.read(Path(source))
    return await attachments.prepare(file, agent)


async def upload(source: FileSource, agent: Agent, store: Store, owner: str) -> FileId:
    key = Key(agent.name, owner, str(ULID()), "upload")
    prepared = replace(await attachment(source, agent, store, owner), file_id=key.id)
    await store.append(key, 0, Batch(msgspec.json.encode(prepared), prepared.name, time.time()))
    return FileId(key.id)
