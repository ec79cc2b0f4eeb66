"""Turns a test case's `files` into attachments."""

from holodeck import attachments
from holodeck.config import Agent
from holodeck.config.cases import CaseFile, Turn
from holodeck.messages.values import Attachment
from holodeck.workspaces.uploads import with_original


async def message_of(turn: Turn, agent: Agent) -> tuple[str, list[Attachment]]:
    """The turn's input, with a line for each file that has a description, and its attachments."""
    files = [await _attachment(file, agent) for file in turn.files]
    notes = [
        f"{attachment.name}: {file.description}"
        for file, attachment in zip(turn.files, files, strict=True)
        if file.description
    ]
    return "\n\n".join(filter(None, [turn.input, "\n".join(notes)])), files


async def _attachment(given: CaseFile, agent: Agent) -> Attachment:
    if given.path:
        file = await attachments.read(given.path)
    else:
        # The agent's author wrote this address, so the list of hosts for clients does not apply.
        file = await attachments.download(given.url or "", agent, allowed_hosts=None)
    read = await attachments.prepare(
        file, agent, pages=given.pages, sheet=given.sheet, range=given.range
    )
    return with_original(read, file.data, agent)
