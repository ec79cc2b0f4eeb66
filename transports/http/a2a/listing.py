"""Pages through a caller's tasks, the most recently changed first."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator
from datetime import UTC, datetime

import msgspec

from holodeck import InvalidRequestError, StoreError
from transports.failures import reported
from transports.http.a2a import files, wire
from transports.http.a2a.tasks import Task, read_tasks
from transports.http.operations import Exchange

MAX_CONTEXTS = 200
"""A list that names no context reads each of these, since it must count their tasks."""
PAGE_SIZE = 50

_Position = tuple[float, str]


async def list_tasks(exchange: Exchange, asked: wire.ListParams) -> wire.TaskPage:
    size, after = asked.page_size or PAGE_SIZE, _read_token(asked.page_token)
    total, page = 0, list[Task]()
    async for tasks in _by_context(exchange, asked):
        matching = [task for task in tasks if _matches(task, asked)]
        total += len(matching)
        page += [task for task in matching if not after or _position(task) < after]
        page = sorted(page, key=_position, reverse=True)[: size + 1]
    shown = [
        task.shown(
            task.artifacts() + files.artifacts(exchange, task, {})
            if asked.include_artifacts
            else None,
            asked.history_length,
        )
        for task in page[:size]
    ]
    return wire.TaskPage(shown, _token(page[size - 1]) if page[size:] else "", size, total)


async def _by_context(exchange: Exchange, asked: wire.ListParams) -> AsyncIterator[list[Task]]:
    if asked.context_id:
        yield await read_tasks(exchange.session(asked.context_id))
        return
    runtime, owner = exchange.runtime, exchange.caller.owner
    for info in (await runtime.sessions(owner=owner, limit=MAX_CONTEXTS)).sessions:
        try:
            yield await read_tasks(runtime.session(info.id, owner=owner))
        except StoreError as error:
            if error.retriable:
                raise
            reported(error)  # One damaged conversation must not hide the others' tasks.


def _matches(task: Task, asked: wire.ListParams) -> bool:
    since = asked.status_timestamp_after
    if since and datetime.fromtimestamp(task.last.updated_at, UTC) < since:
        return False
    return asked.status in (None, "TASK_STATE_UNSPECIFIED", task.state)


def _position(task: Task) -> _Position:
    return task.last.updated_at, task.id


def _token(last: Task) -> str:
    return urlsafe_b64encode(msgspec.json.encode(_position(last))).decode()


def _read_token(token: str | None) -> _Position | None:
    try:
        return msgspec.json.decode(urlsafe_b64decode(token), type=_Position) if token else None
    except ValueError:
        raise InvalidRequestError("pageToken must be an earlier `nextPageToken`.") from None
