"""Makes a retrieval tool, which shows a model the best passages and where each stands."""

import logging
import re
from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import Any

from msgspec.structs import replace

from holodeck.config.schema import Agent, RetrievalTool
from holodeck.messages.errors import BackendError
from holodeck.messages.values import Source
from holodeck.system.plain_words import log_cause
from holodeck.system.startup import Startup
from holodeck.tools.retrieval.retriever import Hit, open_retriever
from holodeck.tools.tool import MAX_RESULT_CHARACTERS, Output, Tool, ToolError

NOTHING_FOUND = "Nothing relevant was found."
_MOST_NOTICES = 10
_LIKE_A_HEADING = re.compile(r"^\[\d+\] .*\(score ", re.MULTILINE)
_PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "What to look for"}},
    "required": ["query"],
}

logger = logging.getLogger(__name__)


async def open_tool(
    config: RetrievalTool, agent: Agent, startup: Startup, exit_stack: AsyncExitStack
) -> Tool:
    """The tool `{name}_search`, with its index up to date."""
    retriever = await open_retriever(config, agent, startup, exit_stack)
    warn_of(config.name, (await retriever.report()).notices)

    async def search(arguments: dict[str, Any]) -> Output:
        query = arguments.get("query")
        if not isinstance(query, str) or not query.strip():
            raise ToolError("`query` must be a text that says what to look for.")
        try:
            hits = await retriever.search(query)
        except BackendError as error:
            log_cause(f"A search of {config.name}", error)
            raise ToolError("The documents cannot be searched now.") from None
        text = "\n\n".join(_heading(n, hit) + _passage(hit) for n, hit in enumerate(hits, 1))
        return Output(text or NOTHING_FOUND, sources=tuple(_as_far_as_shown(hits)))

    description = config.description or f"Searches {config.name}"
    return Tool(f"{config.name}_search", description, _PARAMETERS, search)


def warn_of(tool: str, notices: tuple[str, ...]) -> None:
    """At every start, so only the first few."""
    for notice in notices[:_MOST_NOTICES]:
        logger.warning("%s: %s", tool, notice)
    if (more := len(notices) - _MOST_NOTICES) > 0:
        logger.warning("%s: and %d more like these, which `holodeck index` lists.", tool, more)


def _heading(number: int, hit: Hit) -> str:
    return f"[{number}] {' '.join(hit.place.splitlines())} (score {hit.score:.2f})\n"


def _passage(hit: Hit) -> str:
    """No line of a document may pass for the heading of another file's passage."""
    return _LIKE_A_HEADING.sub(r"\\\g<0>", hit.source.text)


def _as_far_as_shown(hits: list[Hit]) -> Iterator[Source]:
    """A long result is cut, and what the model never read is no source of its reply."""
    room = MAX_RESULT_CHARACTERS
    for number, hit in enumerate(hits, 1):
        if (room := room - len(_heading(number, hit))) <= 0:
            return
        yield replace(hit.source, text=hit.source.text[:room])
        room -= len(_passage(hit)) + len("\n\n")
