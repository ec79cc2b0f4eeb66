"""How large the fields of a run may be. Each is stored with its turn, or sent back in events."""

from collections.abc import Iterator

from ag_ui import core

from holodeck import InvalidRequestError, TooLargeError
from holodeck.hosting import MAX_ID_LENGTH

MAX_CALL_ID_LENGTH = 10_000
"""For ids that a provider may have made. Some put a signature in a call's."""
MAX_TOOLS = 500
MAX_TOOLS_BYTES = 1 << 20
MAX_RESULT_CHARACTERS = 1_000_000


def check_run(run: core.RunAgentInput) -> None:
    for what, id, longest in _ids(run):
        if len(id) > longest:
            raise InvalidRequestError(f"{what} has at most {longest:,} characters.")
    tools = run.tools or ()
    if len(tools) > MAX_TOOLS or sum(len(t.model_dump_json()) for t in tools) > MAX_TOOLS_BYTES:
        raise TooLargeError(f"`tools` holds at most {MAX_TOOLS}, and {MAX_TOOLS_BYTES >> 20} MB.")


def check_result(text: str) -> None:
    if len(text) > MAX_RESULT_CHARACTERS:
        raise TooLargeError(f"A tool's result has at most {MAX_RESULT_CHARACTERS:,} characters.")


def _ids(run: core.RunAgentInput) -> Iterator[tuple[str, str, int]]:
    yield "threadId", run.thread_id, MAX_ID_LENGTH
    yield "runId", run.run_id, MAX_ID_LENGTH
    for tool in run.tools or ():
        yield "A tool's name", tool.name, MAX_ID_LENGTH
    for entry in run.resume or ():
        yield "interruptId", entry.interrupt_id, MAX_CALL_ID_LENGTH
    for message in run.messages:
        longest = MAX_ID_LENGTH if message.role == "user" else MAX_CALL_ID_LENGTH
        yield "A message's id", message.id, longest
        for call in (message.tool_calls or ()) if message.role == "assistant" else ():
            yield "A call's id", call.id, MAX_CALL_ID_LENGTH
