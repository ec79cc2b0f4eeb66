"""Runs users' blocking code where it can hold up neither the loop, other calls nor the exit."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_daemon_thread(work: Callable[[], T]) -> T:
    """The result of `work`, run with the caller's context variables. A cancel abandons it.

    Each call has a thread of its own, because calls that hang would fill any pool.
    """
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="holodeck-tool", daemon=True).start()
    return await asyncio.wrap_future(outcome)
