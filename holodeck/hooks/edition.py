"""The hooks and lifespans of one edition of a team, from its start to its last call."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from holodeck.config import Agent, redact
from holodeck.config.hooks import Lifespan
from holodeck.hooks import loading
from holodeck.hooks.policy import Judge
from holodeck.hooks.running import DEADLINE, LoadedHook
from holodeck.messages.errors import ConfigError, HoloDeckError, HookError, NotReadyError
from holodeck.messages.values import HookPoint
from holodeck.tools.function.imports import AgentCode
from holodeck.tools.logs import log_failure
from holodeck.tools.threads import in_daemon_thread
from holodeck.tools.tool import describe
from holodeck.turns.members import Member, Members
from holodeck.turns.turn import Turn

log = logging.getLogger(__name__)


class Edition:
    """One task both enters and leaves the lifespans, as anyio's cancel scopes require."""

    def __init__(self, members: Members) -> None:
        self.top = members.top
        self.failures: WeakKeyDictionary[Turn, HookError] = WeakKeyDictionary()
        """An `after_tool` hook's. It ends the turn once the running calls have been recorded."""
        self._members = members
        self._hooks: dict[Member, list[LoadedHook]] = {}
        self._task: asyncio.Task[None] | None = None
        self._tried, self._closing, self._idle = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._is_open = False
        self._error: HoloDeckError | None = None
        self._requests = 0

    def hooks(self, member: Member, when: HookPoint) -> list[LoadedHook]:
        """The top agent's, and then the member's own."""
        return [hook for hook in self._hooks[member] if hook.config.when == when]

    async def opened(self) -> "Edition":
        """A start that failed is tried again by the next call."""
        if not (self._is_open or self._closing.is_set()):
            if not self._task:
                self._tried = asyncio.Event()
                self._task = asyncio.create_task(self._hold(), name="holodeck-lifespan")
            await self._tried.wait()
        if not self._is_open:
            raise self._error or NotReadyError("The agent has been closed or reloaded.")
        return self

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """For a request that is being screened, which is no turn yet and so holds up no reload."""
        self._requests += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._requests -= 1
            if not self._requests:
                self._idle.set()

    async def close(self) -> None:
        if self._requests:
            waiting = asyncio.create_task(self._idle.wait())
            await asyncio.wait([waiting], timeout=DEADLINE)
            waiting.cancel()
        self._closing.set()
        if task := self._task:
            if not self._tried.is_set():
                task.cancel()
            await asyncio.wait([task], timeout=DEADLINE)
            if task.cancel():
                log.warning("The lifespan was not left in %g s.", DEADLINE)
        self._tried.set()

    async def _hold(self) -> None:
        try:
            async with AsyncExitStack() as held:
                await self._open(held)
                self._is_open, self._error = True, None
                self._tried.set()
                await self._closing.wait()
        except (Exception, SystemExit) as error:
            if self._is_open or not isinstance(error, HoloDeckError):
                log_failure(log, "The lifespan", error, self.top.agent)
                cause = redact(self.top.agent, describe(error))
                self._error = ConfigError(f"The lifespan failed. {cause}")
            else:
                self._error = error
        finally:
            self._is_open, self._task = False, None
            self._tried.set()

    async def _open(self, held: AsyncExitStack) -> None:
        await self._members.start()
        names: dict[str, set[str] | None] = {}
        codes = {}
        for member in self._members:
            toolbox = await member.models.toolbox()
            # With the tools' own importer, a file that holds both is run once.
            codes[member] = toolbox.code if toolbox else AgentCode(member.agent.folder)
            if toolbox:
                tools = toolbox.tools.values()
                names[member.agent.name] = {n for tool in tools for n in (tool.name, *tool.aliases)}
            else:
                names[member.agent.name] = None
                held.callback(codes[member].close)
        if found := await in_daemon_thread(lambda: [*loading.mistakes(self.top.agent, names)]):
            raise ConfigError("\n".join(found))
        for member, code in codes.items():
            await self._load(member, code, held)
        entered: dict[Lifespan | None, Any] = {}
        for member, code in codes.items():
            agent, lifespan = member.agent, member.agent.lifespan or self.top.agent.lifespan
            if lifespan and lifespan not in entered:
                load = partial(loading.load_lifespan, agent, lifespan, code)
                manager = _context_manager(await in_daemon_thread(load))
                entered[lifespan] = await held.enter_async_context(manager)
            self._members.resources[member] = entered.get(lifespan)

    async def _load(self, member: Member, code: AgentCode, held: AsyncExitStack) -> None:
        agent: Agent = member.agent
        above = [] if member is self.top else self._hooks[self.top]
        hooks = self._hooks[member] = [*above]
        for config in agent.hooks:
            if any(config == hook.config for hook in above):
                continue
            function = await in_daemon_thread(partial(loading.load_hook, agent, config, code))
            if not function:
                function = judge = Judge(agent, config, self._members.startup)
                held.push_async_callback(judge.close)
                await judge.start()
            resources = partial(self._members.resources.get, member)
            hooks.append(LoadedHook(agent, config, function, resources))


def _context_manager(function: Callable[[], Any]) -> AbstractAsyncContextManager[Any]:
    manager = (
        asynccontextmanager(function)() if inspect.isasyncgenfunction(function) else function()
    )
    if not isinstance(manager, AbstractAsyncContextManager):
        if inspect.iscoroutine(manager):
            manager.close()
        raise ConfigError("lifespan: it must be an `async def` that yields once.")
    return manager
