"""The event loop on which a workflow's own code runs. Its steps run on the real one.

It has no I/O and no clock, so the same results in the same order make the code do the same again.
And once it has nothing to run, every branch is known to wait for a step.
"""

import asyncio
import contextvars
import logging
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any, NoReturn

_MOST_CALLBACKS = 1_000_000
"""In a row. Code that polls with `asyncio.sleep(0)` would otherwise hold the process for ever."""
_MOST_CANCELS = 100
"""For code that swallows each."""

log = logging.getLogger(__name__)


class SpinningError(Exception):
    """The code goes on and on, and never waits for a step."""


class _Task(asyncio.Task[Any]):
    """asyncio keeps tasks in sets, whose order would otherwise differ from replay to replay."""

    def __init__(self, number: int, coro: Any, **options: Any) -> None:
        self._number = number
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._number


class Loop(asyncio.AbstractEventLoop):
    """`sleep` is a durable timer, which `asyncio.sleep` and `asyncio.timeout` then use too.

    `seed` is the same on every replay of a run, and keeps its tasks' hashes apart from others'.
    """

    def __init__(self, sleep: Callable[[float], Coroutine[Any, Any, None]], seed: int) -> None:
        self._sleep, self._numbers = sleep, count(seed)
        self._ready: deque[tuple[asyncio.Handle, contextvars.Context, Any, Any]] = deque()
        self._tasks: dict[asyncio.Task[Any], None] = {}

    def run_ready(self) -> None:
        """Call it from a callback of the real loop: from Python 3.14 on, tasks cannot nest."""
        real = asyncio.get_running_loop()
        asyncio._set_running_loop(self)
        try:
            for _ in range(_MOST_CALLBACKS):
                if not self._ready:
                    return
                handle, context, callback, arguments = self._ready.popleft()
                if not handle.cancelled():
                    with suppress(SystemExit):  # Its task has kept it, as it would any error.
                        context.run(callback, *arguments)
            raise SpinningError
        finally:
            asyncio._set_running_loop(real)

    def cancel_all(self) -> None:
        with suppress(SpinningError):
            for _ in range(_MOST_CANCELS):
                for task in [*self._tasks]:
                    task.cancel()
                self.run_ready()
                if not self._tasks:
                    return

    def call_soon(self, callback: Any, *arguments: Any, context: Any = None) -> Any:  # type: ignore[override]
        context = contextvars.copy_context() if context is None else context
        handle = asyncio.Handle(callback, arguments, self, context)
        self._ready.append((handle, context, callback, arguments))
        return handle

    def call_at(self, when: float, callback: Any, *arguments: Any, context: Any = None) -> Any:  # type: ignore[override]
        """asyncio only ever cancels what this gives, so a task serves as the handle."""

        async def fire() -> None:
            await self._sleep(when)
            callback(*arguments)

        return self.create_task(fire(), context=context)

    call_later = call_at  # type: ignore[assignment]

    def time(self) -> float:
        """It stands still, and so a time is also its distance from now."""
        return 0.0

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        self._tasks[task := _Task(next(self._numbers), coro, loop=self, **options)] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        log.debug("In a workflow: %s", context["message"])

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError("A workflow's own code cannot do I/O or use threads. Use flow.step.")

    run_in_executor = call_soon_threadsafe = getaddrinfo = create_connection = _refuse
    sock_connect = create_unix_connection = subprocess_exec = subprocess_shell = _refuse
