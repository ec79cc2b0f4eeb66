"""Opens an agent's tools, names them, and closes what they hold."""

import asyncio
import logging
import re
import traceback
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from anyio import to_thread
from msgspec.structs import replace

from holodeck.config import Agent, redact
from holodeck.config.placeholders import depends_on_caller
from holodeck.config.schema import (
    AgentTool,
    AnyTool,
    FunctionTool,
    McpTool,
    MemoryTool,
    OpenApiTool,
    PromptTool,
)
from holodeck.config.secrets import mask
from holodeck.messages.errors import ConfigError
from holodeck.system import extras
from holodeck.system.startup import Startup
from holodeck.tools.agent import agent_tool
from holodeck.tools.approval import check_unless, rule_for
from holodeck.tools.caller_headers import token_forms
from holodeck.tools.function.imports import AgentCode
from holodeck.tools.schemas import portable, unquoted
from holodeck.tools.threads import in_daemon_thread
from holodeck.tools.tool import Invoke, OpenModel, Output, Tool, ToolError, describe

if TYPE_CHECKING:
    from holodeck.tools.mcp.callers import PerCallerServer
    from holodeck.tools.mcp.server import McpServer
    from holodeck.tools.prompt import PromptTools

logger = logging.getLogger(__name__)

CLAUDE_PREFIX = "mcp__holodeck_tools__"
_LONGEST_NAME = 64 - len(CLAUDE_PREFIX)
_LONGEST_LOGGED = 2000


class Toolbox:
    """The tools that all of an agent's sessions share. Any task may open it, and any close it."""

    def __init__(self, agent: Agent, startup: Startup, open_model: OpenModel) -> None:
        self.tools: dict[str, Tool] = {}
        self.withdrawn: dict[str, Tool] = {}
        """Those that a server no longer lists. A turn that began earlier may still call one."""
        self._agent = agent
        self._startup = startup
        self._open_model = open_model
        self.code = AgentCode(agent.folder)
        self._resources = AsyncExitStack()
        self._servers: dict[str, McpServer | PerCallerServer] = {}
        self._prompts: PromptTools | None = None
        self._users = 0
        self._given: dict[tuple[str, str], str] = {}
        """The name for each entry's each tool. It never passes to another, nor changes."""
        self._listed_at: dict[str, int] = {}
        """The revision of each server that `tools` reflects."""
        self._refreshing = asyncio.Lock()

    async def open(self) -> None:
        """Load every tool. If one fails, nothing stays open.

        A fallback model's backend opens it once more, and the last `close` is the one that counts.
        """
        self._users += 1
        if self._users > 1:
            return
        self.tools, self.withdrawn, self._given, self._listed_at = {}, {}, {}, {}
        self._resources.callback(self.code.close)
        try:
            # Servers start first, so that they start side by side while the rest loads.
            servers = {c.name: await self._start(c) for c in self._agent.tools if _is_served(c)}
            found: list[tuple[AnyTool, Tool]] = []
            for config in self._agent.tools:
                if config.name in servers:
                    tools = await servers[config.name].tools()
                elif isinstance(config, OpenApiTool):
                    open_tools = (await _module("openapi")).open_tools
                    tools = await open_tools(config, self._agent, self._resources)
                elif isinstance(config, McpTool):
                    continue
                else:
                    tools = [await self._open(config)]
                check_unless(config, tools)
                found += [(config, tool) for tool in tools]
            self._register(found)
            _reject_misspelt_bans(self._agent, self.tools)
        except BaseException:
            await self.close()
            raise

    def _register(self, found: list[tuple[AnyTool, Tool]]) -> None:
        known = dict(self._given)
        new = [(config, tool) for config, tool in found if (config.name, tool.name) not in known]
        uses = Counter([*(own for _, own in known), *(tool.name for _, tool in new)])
        names = iter(_names(new, uses, [*self.tools, *self.withdrawn]))
        for config, tool in found:
            key = config.name, tool.name
            name = self._given[key] = known.get(key) or next(names)
            self.withdrawn.pop(name, None)
            self.tools[name] = replace(
                tool,
                name=name,
                description=tool.description or name,
                parameters=portable(tool.parameters),
                invoke=self._guarded(name, tool),
                needs_approval=config.approval is not None,
                approval=rule_for(config, tool),
                aliases=tool.aliases | _aliases(config, tool.name, name),
                rerun=tool.rerun or config.recovery == "rerun",
                is_retrieval=_is_retrieval(config),
            )

    @property
    def revision(self) -> int:
        """Goes up when a server's tools may have changed, which `refresh` then takes in."""
        return sum(server.revision for server in self._servers.values())

    async def refresh(self) -> None:
        """Bring `tools` up to date with what the servers list now."""
        async with self._refreshing:
            for config in self._agent.tools:
                server = self._servers.get(config.name)
                if server and (revision := server.revision) != self._listed_at.get(config.name, 0):
                    tools = await server.tools()
                    gone = {n for (entry, _), n in self._given.items() if entry == config.name}
                    self.withdrawn |= {n: self.tools.pop(n) for n in gone & self.tools.keys()}
                    self._register([(config, tool) for tool in tools])
                    self._listed_at[config.name] = revision

    @property
    def instructions(self) -> str:
        """What the tools' servers ask the model to know, to follow the agent's own instructions."""
        return "\n\n".join(filter(None, (server.instructions for server in self._servers.values())))

    def diagnostics(self) -> list[str]:
        """What is wrong now, such as an MCP server that is down."""
        return [server.problem for server in self._servers.values() if server.problem]

    async def close(self) -> None:
        self._users = max(0, self._users - 1)
        if self._users:
            return
        await asyncio.gather(*(server.close() for server in self._servers.values()))
        self._servers.clear()
        self._prompts = None
        await self._resources.aclose()

    async def _start(self, config: AnyTool) -> "McpServer | PerCallerServer":
        if isinstance(config, McpTool) and depends_on_caller(config.headers):
            kind = (await _module("mcp.callers")).PerCallerServer
        else:
            kind = (await _module("mcp.server")).McpServer
        server: McpServer | PerCallerServer = kind(config, self._agent)
        self._servers[config.name] = server
        return server

    async def _open(self, config: AnyTool) -> Tool:
        if isinstance(config, FunctionTool):
            load: Callable[..., Tool] = (await _module("function.tool")).load_tool
            return await in_daemon_thread(lambda: load(config, self._agent, self.code))
        if isinstance(config, AgentTool) and config.file:
            return agent_tool(config)
        if isinstance(config, MemoryTool):
            memory: Tool = (await _module("tool", "memory")).memory_tool(config)
            return memory
        shared = self._agent, self._startup, self._resources
        if isinstance(config, PromptTool):
            prompts = (await _module("prompt")).PromptTools
            self._prompts = self._prompts or prompts(*shared, self._open_model)
            return await self._prompts.open(config)
        if isinstance(config, AgentTool):
            extras.require("a2a", "a2a", f"The tool {config.name}", ConfigError)
            open_remote = (await _module("a2a")).open_tool
            remote: Tool = await open_remote(config, self._agent, self._resources)
            return remote
        tool: Tool = await (await _module("retrieval")).open_tool(config, *shared)
        return tool

    def _guarded(self, name: str, tool: Tool) -> Invoke:
        """The tool's `invoke`, lenient with quoted JSON.

        Its failures hold no secret, and nothing that it gives holds the caller's token.
        """

        async def guarded(arguments: dict[str, Any]) -> str | Output:
            try:
                output = await tool.invoke(unquoted(arguments, tool.parameters, tool.parameters))
            except ToolError as error:
                failure = type(error)(_redact(self._agent, str(error)))
            except Exception as error:
                logger.warning("The tool %s failed.\n%s", name, _traceback(self._agent, error))
                failure = ToolError(_redact(self._agent, describe(error)))
            else:
                if isinstance(output, str):
                    return mask(output, token_forms())
                return replace(output, text=mask(output.text, token_forms()))
            raise failure

        return guarded


def _redact(agent: Agent, text: str) -> str:
    return redact(agent, mask(text, token_forms()))


def _traceback(agent: Agent, error: Exception) -> str:
    """As text that is safe to log. With `exc_info`, a handler would print the secrets."""
    parts = (_redact(agent, part)[:_LONGEST_LOGGED] for part in traceback.format_exception(error))
    # The message may quote the model, which must not steer a terminal.
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", "".join(parts).rstrip())


async def _module(name: str, package: str = "tools") -> ModuleType:
    # Each kind of tool needs libraries that are slow to import.
    return await to_thread.run_sync(import_module, f"holodeck.{package}.{name}")


def _is_served(config: AnyTool) -> bool:
    return isinstance(config, McpTool) and config.load_tools


def _is_retrieval(config: AnyTool) -> bool:
    if isinstance(config, McpTool):
        return config.is_retrieval
    others = FunctionTool | OpenApiTool | PromptTool | MemoryTool | AgentTool
    return not isinstance(config, others)


def _aliases(config: AnyTool, given: str, name: str) -> set[str]:
    aliases = {config.name, given, CLAUDE_PREFIX + given, CLAUDE_PREFIX + name}
    if isinstance(config, McpTool):
        server = f"mcp__{config.name}"
        aliases |= {server, f"{server}__*", f"{server}__{given}"}
    return aliases


def _reject_misspelt_bans(agent: Agent, tools: dict[str, Tool]) -> None:
    """A ban on a tool that is not there is harmless, unless it was meant for one that is."""
    section = "claude" if agent.model.provider == "anthropic" else "openai"
    banned = set(getattr(agent, section).disallowed_tools)
    known = {name for tool in tools.values() for name in (tool.name, *tool.aliases)}
    offered = {
        name.rpartition("__")[2]: tool.name
        for tool in tools.values()
        if banned.isdisjoint({tool.name, *tool.aliases})
        for name in (tool.name, *tool.aliases)
    }
    for name in sorted(banned - known):
        if section == "claude" and re.fullmatch(r"([A-Z][a-z]+)+(\(.*\))?", name):
            continue  # One of Claude's built-in tools.
        if close := get_close_matches(name.rpartition("__")[2].lower(), offered, 1, 0.85):
            raise ConfigError(
                f"{section}.disallowed_tools: no tool is named {name}, so it would restrict "
                f"nothing. Did you mean {offered[close[0]]}?"
            )


def _names(
    found: list[tuple[AnyTool, Tool]], uses: Counter[str], taken: Iterable[str]
) -> list[str]:
    """A name for each tool. A server's or an API's tool whose own is shared gets a prefix."""
    wishes = [
        f"{config.name}_{tool.name}"
        if isinstance(config, McpTool | OpenApiTool) and uses[tool.name] > 1
        else tool.name
        for config, tool in found
    ]
    names = dict.fromkeys(taken)
    first = len(names)
    for wish in wishes:
        plain = unicodedata.normalize("NFKD", wish).encode("ascii", "ignore").decode()
        name = stem = re.sub(r"[^\w-]+", "_", plain)
        checksum = zlib.crc32(wish.encode(errors="replace"))
        # The suffix depends on the name alone, so stored conversations outlast new tools.
        while (
            name in names
            or (name != wish and name in wishes)
            or not name.strip("_")
            or len(name) > _LONGEST_NAME
        ):
            name = f"{stem[: _LONGEST_NAME - 7].strip('_') or 'tool'}_{checksum & 0xFFFFFF:06x}"
            checksum += 1
        names[name] = None
    return list(names)[first:]
