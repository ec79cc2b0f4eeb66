"""A2A's methods. Each gives its result, or a stream of them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from holodeck import AlreadyDecidedError, Run, Session, SessionBusyError, Turn
from transports.http.a2a import files, wire
from transports.http.a2a.card import output_modes
from transports.http.a2a.listing import list_tasks
from transports.http.a2a.rpc import RpcError
from transports.http.a2a.sending import submit
from transports.http.a2a.tasks import Task, context_of, read_task
from transports.http.a2a.updates import Updates, follow
from transports.http.operations import Exchange
from transports.http.streams import while_connected
from transports.runs import until_ended

_NO_PUSH = "PUSH_NOTIFICATION_NOT_SUPPORTED", "This agent sends no push notifications."


async def send(exchange: Exchange, params: wire.SendParams) -> wire.Update:
    options = _options(exchange, params)
    background = bool(options.return_immediately)
    session, turn = await submit(exchange, params.message, background=background)
    if not background:
        await while_connected(until_ended(turn), exchange.request.content.receive)  # type: ignore[union-attr]
    task = await read_task(session, turn.run_id)
    return wire.Update(task=await _whole(exchange, task, options.history_length))


async def stream(exchange: Exchange, params: wire.SendParams) -> Updates:
    options = _options(exchange, params)
    session, turn = await submit(exchange, params.message)
    task = await read_task(session, turn.run_id)
    return follow(
        session,
        task,
        partial(files.with_contents, exchange),
        told=task.run.turn_ids.index(turn.id),
        history_length=options.history_length,
    )


async def get(exchange: Exchange, params: wire.TaskParams) -> wire.Task:
    _, task = await _find(exchange, params)
    return await _whole(exchange, task, params.history_length)


async def cancel(exchange: Exchange, params: wire.TaskParams) -> wire.Task:
    session, task = await _find(exchange, params)
    # An approver may answer meanwhile, or the turn may come to a question.
    while not task.has_ended:
        if task.is_running:
            await (turn := await session.join(task.last.id)).cancel()
            await until_ended(turn)
        else:
            with suppress(AlreadyDecidedError):
                await until_ended(await _withdraw(session, task.run))
        task = await read_task(session, task.id)
    if task.state != "TASK_STATE_CANCELED":
        raise RpcError("TASK_NOT_CANCELABLE", f"The task is already in {task.state}.")
    return await _whole(exchange, task, None)


async def subscribe(exchange: Exchange, params: wire.TaskParams) -> Updates:
    session, task = await _find(exchange, params)
    if task.has_ended:
        raise RpcError("UNSUPPORTED_OPERATION", f"The task is in {task.state}. Use GetTask.")
    told = len(task.turns) - task.is_running
    return follow(session, task, partial(files.with_contents, exchange), told=told)


Method = tuple[type[Any], Callable[[Exchange, Any], Awaitable[object]]]
_METHODS: dict[str, Method] = {
    "SendMessage": (wire.SendParams, send),
    "SendStreamingMessage": (wire.SendParams, stream),
    "GetTask": (wire.TaskParams, get),
    "ListTasks": (wire.ListParams, list_tasks),
    "CancelTask": (wire.TaskParams, cancel),
    "SubscribeToTask": (wire.TaskParams, subscribe),
}


def named(name: str) -> Method:
    """The type of a method's parameters, and its function."""
    if method := _METHODS.get(name):
        return method
    if name.startswith(("message/", "tasks/")):
        raise RpcError("VERSION_NOT_SUPPORTED", f"This is a method of A2A 0.3. Use {wire.VERSION}.")
    if "PushNotificationConfig" in name:
        raise RpcError(*_NO_PUSH)
    if name == "GetExtendedAgentCard":
        raise RpcError("UNSUPPORTED_OPERATION", "This agent has no card but its public one.")
    raise RpcError("METHOD_NOT_FOUND", f"The methods are {', '.join(_METHODS)}.")


def _options(exchange: Exchange, params: wire.SendParams) -> wire.SendOptions:
    options = params.configuration or wire.SendOptions()
    if options.task_push_notification_config:
        raise RpcError(*_NO_PUSH)
    offered, accepted = output_modes(exchange.runtime.agent), options.accepted_output_modes
    if accepted and not any(mode.startswith(("text", "*", *offered)) for mode in accepted):
        raise RpcError("CONTENT_TYPE_NOT_SUPPORTED", f"This agent gives {' and '.join(offered)}.")
    return options


async def _find(exchange: Exchange, params: wire.TaskParams) -> tuple[Session, Task]:
    session = exchange.session(context_of(params.id))
    return session, await read_task(session, params.id)


async def _withdraw(session: Session, run: Run) -> Turn:
    """All that the run waits for, or one wait at a time while another task of its context runs."""
    try:
        return await session.withdraw(run.id)
    except SessionBusyError:
        if not run.waiting_for:
            raise
        return await session.withdraw(run.waiting_for[0].call_id, alone=True)


async def _whole(exchange: Exchange, task: Task, history_length: int | None) -> wire.Task:
    task.report_failure()
    return task.shown(task.artifacts() + await files.with_contents(exchange, task), history_length)
