"""Keeps uploads as they came, for the agents that could open them."""

from collections.abc import Iterable

from msgspec.structs import astuple, replace

from holodeck.config import Agent
from holodeck.journal.files import Paths
from holodeck.messages.values import Attachment
from holodeck.workspaces import stored
from holodeck.workspaces.names import safe_name


def has_workspace(top: Agent) -> bool:
    """Whether any of the team has code that could ask for it."""
    return any(
        agent.hooks
        or agent.workflow
        or any(tool.type in ("function", "code") for tool in agent.tools)
        or agent.claude.bash.enabled
        or any(astuple(agent.claude.file_system))
        for agent in (top, *top.team.values())
    )


def with_original(file: Attachment, data: bytes, agent: Agent) -> Attachment:
    """`data` is the file as it came."""
    return replace(file, path=safe_name(file.name), data=data) if has_workspace(agent) else file


def side_by_side(files: Iterable[Attachment]) -> tuple[Attachment, ...]:
    """One message's files, each with a path of its own."""
    named, paths = [], Paths()
    for file in files:
        path = file.path and paths.take(safe_name(file.path))
        named.append(file if path == file.path else replace(file, path=path))
    return tuple(named)


def set_aside(file: Attachment, blobs: dict[str, bytes]) -> Attachment:
    """The file without its original, which goes into `blobs`."""
    if file.data is None:
        return file
    original, is_image = stored.keep(file.data, blobs), file.image is not None
    is_renamed = file.path.endswith(".txt") and not file.name.endswith(".txt")
    mime_type = stored.image_type(file.data) if is_image else None if is_renamed else file.mime_type
    card = stored.describe(file.path, mime_type, original, blobs)
    return replace(file, data=None, original=original, id=card.id)
