"""Turns a test case's `files` into attachments."""

from collections.abc import Sequence

from holodeck import attachments
from holodeck.config import Agent
from holodeck.config.cases import Case, CaseFile, Turn
from holodeck.errors import ConfigError
from holodeck.values import Attachment


def require_files(cases: Sequence[Case]) -> None:
    """A missing file is better found before any tokens are spent."""
    files = (file for case in cases for turn in (case, *case.turns) for file in turn.files)
    missing = dict.fromkeys(file.path for file in files if file.path and not file.path.is_file())
    if missing:
        raise ConfigError("\n".join(f"A test case's file, {p}, does not exist." for p in missing))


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
    return await attachments.prepare(
        file, agent, pages=given.pages, sheet=given.sheet, range=given.range
    )
