"""A call's files on its result: as `files` in the metadata, and as parts with their addresses."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from ag_ui import core

from holodeck import StoredFile

M = TypeVar("M", bound=core.Message)


def metadata(files: Sequence[StoredFile], *, outcome_unknown: bool = False) -> dict[str, Any]:
    listed = {"files": [*map(msgspec.to_builtins, files)]} if files else {}
    return listed | ({"outcomeUnknown": True} if outcome_unknown else {})


def with_parts(message: M, base_url: str | None) -> M:
    """There is no `base_url` for a client from before AG-UI 1.0, which takes only text here."""
    if not (
        base_url and isinstance(message, core.ToolMessage) and isinstance(message.content, str)
    ):
        return message
    if not (files := (message.metadata or {}).get("files")):
        return message
    parts: list[core.ContentPart] = [core.TextPart(text=message.content)]
    for file in files:
        source = core.UrlSource(value=f"{base_url}/files/{file['id']}", mime_type=file["mime_type"])
        kind = core.ImagePart if file["mime_type"].startswith("image/") else core.DocumentPart
        parts.append(kind(source=source, metadata={"filename": file["name"], "fileId": file["id"]}))
    return message.model_copy(update={"content": parts})


def is_ours(part: core.ContentPart) -> bool:
    """A client sends its messages back, and such a part is then no attachment of the client's."""
    if part.type == "text" or not isinstance(part.metadata, dict):
        return False
    return part.source.value.endswith(f"/files/{part.metadata.get('fileId')}")
