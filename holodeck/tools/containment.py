"""Makes an error result of what a function tool raises to end its turn or the whole process."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from holodeck.tools.tool import ToolError, describe

_in_tool = ContextVar("in_tool", default=False)


@contextmanager
def contained() -> Iterator[None]:
    """Around a tool's call."""
    try:
        yield
    except SystemExit as error:
        raise _tried_to_exit(error) from None
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise ToolError("CancelledError: something that the tool awaited was cancelled.") from None
    except (Exception, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        raise ToolError(describe(error)) from None


@contextmanager
def tasks_contained() -> Iterator[None]:
    """Around a tool's coroutine, for the tasks that it starts.

    asyncio stops the loop when any task raises `SystemExit`, before whoever awaits it can catch
    that. Only a task factory gets in between. Ours leaves all other tasks as they are.
    """
    loop = asyncio.get_running_loop()
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))
    token = _in_tool.set(True)
    try:
        yield
    finally:
        _in_tool.reset(token)


class _TaskFactory:
    """Stands in front of the loop's own factory, if it has one."""

    def __init__(self, previous: Any) -> None:
        self._previous = previous

    def __getattr__(self, name: str) -> Any:
        # anyio looks into a factory to tell whether it starts tasks eagerly.
        return getattr(self._previous, name)

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        is_ours = _in_tool.get() and asyncio.iscoroutine(coro)
        work = _without_exit(coro) if is_ours else coro
        if self._previous:
            task = self._previous(loop, work, **options)
        else:
            task = asyncio.Task(work, loop=loop, **options)
        if is_ours:
            task.add_done_callback(lambda _: coro.close())  # It may be cancelled before it starts.
        return task


async def _without_exit(coro: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coro
    except SystemExit as error:
        raise _tried_to_exit(error) from None


def _tried_to_exit(error: SystemExit) -> ToolError:
    return ToolError(f"The tool tried to exit: SystemExit({error.code!r})")
