"""A message's content as text and files. AG-UI lets no run fail over a part that we cannot use."""

import logging
import re
from collections.abc import Iterator
from typing import Any

from ag_ui import core

from holodeck import Agent, File, FileId, FileUrl
from transports.http.agui.files import is_ours
from transports.http.bodies import inline_file

Content = str | list[core.ContentPart]
Media = core.ImagePart | core.AudioPart | core.VideoPart | core.DocumentPart

_UPLOAD_ID = re.compile(r"[0-9A-Z]{26}|[0-9a-f]{64}")
_PART_TYPES = ("text", "image", "audio", "video", "document")
_SOURCE_TYPES = ("data", "url", "file")

logger = logging.getLogger(__name__)


def text_of(content: Content) -> str:
    """The model is told of each part that is left out, so that it can say so."""
    if isinstance(content, str):
        return content
    given = (part for part in content if not is_ours(part))
    texts = (part.text if part.type == "text" else _note(part) for part in given)
    return "\n".join(text for text in texts if text is not None)


def count_files(content: Content) -> int:
    return sum(not _note(part) for part in _media(content))


async def files_of(content: Content, agent: Agent | None = None) -> list[File | FileId | FileUrl]:
    files: list[File | FileId | FileUrl] = []
    for part in _media(content):
        source = part.source
        if note := _note(part):
            logger.warning("An AG-UI run goes on without one of its parts. %s", note)
        elif source.type == "file":
            files.append(FileId(source.value))
        elif source.type == "url" and not source.value.startswith("data:"):
            files.append(FileUrl(source.value))
        else:
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            files.append(
                await inline_file(source.value, source.mime_type, name and str(name), agent)
            )
    return files


def as_version_1_0(part: dict[str, Any]) -> None:
    """Rewrite a part of an older or a newer version, before it is validated."""
    if part.get("type") == "binary":
        key = next((key for key in ("data", "url") if part.get(key)), "id")
        kind = "file" if key == "id" else key
        source = {"type": kind, "value": part.get(key), "mimeType": part.get("mimeType")}
        part.update(type="document", source=source, metadata={"filename": part.get("filename")})
    elif _is_newer(part, _PART_TYPES) or _is_newer(part.get("source"), _SOURCE_TYPES):
        part.clear()
        part.update(type="text", text="[A part of an unknown kind was left out.]")


def _is_newer(value: object, known: tuple[str, ...]) -> bool:
    kind = value.get("type") if isinstance(value, dict) else None
    return isinstance(kind, str) and kind not in known


def _media(content: Content) -> Iterator[Media]:
    parts = () if isinstance(content, str) else content
    return (part for part in parts if part.type != "text" and not is_ours(part))


def _note(part: Media) -> str | None:
    """What stands in for the part, if it cannot be used."""
    for kind in ("audio", "video"):
        if kind in (part.type, (part.source.mime_type or "").partition("/")[0]):
            return f"[A file was left out, since the agent takes no {kind}.]"
    if part.source.type == "file" and not _UPLOAD_ID.fullmatch(part.source.value):
        return "[A file was left out, since its id is not that of an upload to this server.]"
    return None
