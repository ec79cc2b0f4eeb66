"""Reads a `RunAgentInput`, and translates its parts into the runtime's values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from ag_ui import core
from anyio import to_thread
from blacksheep import Request
from pydantic import ValidationError

from holodeck import (
    Agent,
    Approval,
    ClientResult,
    ClientTool,
    InvalidRequestError,
)
from holodeck.hosting import storable_state
from transports.http.agui import limits
from transports.http.agui.parts import as_version_1_0, count_files, files_of, text_of
from transports.http.bodies import read_json
from transports.http.histories import check_history, files_of_result, joined_context, past_call

_QUICK_MESSAGES = 500
_EARLY_KEYS = ["threadId", "runId", "tools", "context", "forwardedProps", "state", "messages"]
_FILES_FOLLOW = "[Its files follow.]"
_YES = ["yes", "true", "ok", "allow", "approve", "approved", "accept", "accepted", "confirm"]
_NO = ["no", "false", "cancel", "deny", "denied", "reject", "rejected", "decline", "declined"]
_VERDICTS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)


@dataclass(slots=True)
class Run:
    """A run, and what its client must be told before the turn's own events."""

    input: core.RunAgentInput
    is_early_client: bool = False
    """It throws on the events and outcomes that AG-UI 1.0 added."""
    caught_up: list[core.Message] | None = None
    """What replaces the client's messages."""
    state: dict[str, Any] | None = None
    """What replaces its state."""


async def read_run(request: Request) -> Run:
    body = await read_json(request, dict[str, Any])
    is_early_client = _is_early_client(request, body)
    if isinstance(messages := body.get("messages"), list) and len(messages) > _QUICK_MESSAGES:
        return Run(await to_thread.run_sync(_validated, body), is_early_client)
    return Run(_validated(body), is_early_client)


async def history_of(messages: Sequence[core.Message], agent: Agent) -> list[dict[str, Any]]:
    results = {
        m.tool_call_id: result_of(m, _FILES_FOLLOW).content for m in messages if m.role == "tool"
    }
    history: list[dict[str, Any]] = []
    for message in messages:
        if message.role == "user":
            text, files = text_of(message.content), await files_of(message.content, agent)
            history.append({"role": "user", "id": message.id, "content": text, "files": files})
        elif message.role == "assistant":
            calls = [
                past_call(call.id, call.function.name, call.function.arguments, results)
                for call in message.tool_calls or ()
            ]
            text = message.content or ""
            history.append({"role": "assistant", "content": text, "tool_calls": calls})
        elif message.role == "tool" and (files := await files_of(message.content)):
            text = files_of_result(message.tool_call_id)
            history.append({"role": "user", "content": text, "files": files})
    check_history(history)
    return history


def context_of(run: core.RunAgentInput) -> str:
    told = [m.content for m in run.messages if m.role == "system" or m.role == "developer"]
    return joined_context([*told, *(f"{c.description}:\n{c.value}" for c in run.context or ())])


def state_of(run: core.RunAgentInput) -> dict[str, Any] | None:
    """A client that has just started sends `{}`, which must not wipe what is stored."""
    return storable_state(run.state) if run.state else None


def tools_of(run: core.RunAgentInput) -> list[ClientTool]:
    return [
        ClientTool(t.name, t.description, t.parameters or {"type": "object", "properties": {}})
        for t in run.tools or ()
    ]


def result_of(message: core.ToolMessage, note: str = "") -> ClientResult:
    """Its text alone. `note` says what has become of its files, if it has any."""
    note = note if count_files(message.content) else ""
    text = "\n".join(filter(None, [text_of(message.content), message.error, note]))
    limits.check_result(text)
    return ClientResult(message.tool_call_id, text, is_error=bool(message.error))


def approval_of(entry: core.ResumeEntry) -> Approval:
    if entry.status == "cancelled":
        return Approval(entry.interrupt_id, False)
    answer, reason = entry.payload, None
    if isinstance(answer, str):
        with suppress(ValueError, RecursionError):
            answer = msgspec.json.decode(answer)
    if isinstance(answer, str):
        answer = _VERDICTS.get(answer.strip().lower())
    if isinstance(answer, dict):
        if answer.get("editedArgs") is not None:
            raise InvalidRequestError(
                "A call runs with the arguments shown. They cannot be edited."
            )
        reason = answer.get("reason")
        answer = answer.get("approved", answer.get("approve"))
    if not isinstance(answer, bool):
        raise InvalidRequestError(
            'A resume payload is {"approved": true} or {"approved": false}, or else "yes" or "no".'
        )
    return Approval(entry.interrupt_id, answer, reason if isinstance(reason, str) else "")


def _is_early_client(request: Request, body: dict[str, Any]) -> bool:
    """Whether the request is just what the JavaScript client before 1.0 writes.

    It names no version, but nor do programs that write their own requests, and those must keep
    all of 1.0. Only the order of its keys, which is not the protocol's, sets it apart.
    """
    by_fetch = any(map(request.get_first_header, (b"sec-fetch-mode", b"origin")))
    return by_fetch and [*body] in (_EARLY_KEYS, [*_EARLY_KEYS, "resume"])


def _validated(body: dict[str, Any]) -> core.RunAgentInput:
    for message in _objects(body.get("messages")):
        for part in _objects(message.get("content")):
            as_version_1_0(part)
    try:
        run = core.RunAgentInput.model_validate(body)
    except ValidationError as error:
        # Of a union's complaints, the deepest is about the member that the client meant.
        found = max(error.errors(include_input=False)[:2], key=lambda each: len(each["loc"]))
        place = ".".join(str(step) for step in found["loc"] if "[" not in str(step))
        raise InvalidRequestError(f"The request is not valid: {place}: {found['msg']}") from None
    limits.check_run(run)
    return run


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
