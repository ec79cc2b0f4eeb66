"""The CLI's subprocess, as a transport for the SDK.

The SDK's own transport passes on all of `os.environ`, lets a busy child outlive a killed parent,
and takes ten seconds to stop a frozen one.
"""

import asyncio
import json
import logging
import re
import shutil
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
from claude_agent_sdk import ClaudeAgentOptions, CLINotFoundError, Transport
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

from holodeck.config import Agent
from holodeck.config.programs import require_node
from holodeck.messages.errors import BackendCrashError, BackendInitError
from holodeck.messages.values import MAX_NESTING
from holodeck.system.subprocesses import die_with_parent

logger = logging.getLogger(__name__)

_LONGEST_LINE = 256 << 20
_DEEPEST = 2 * MAX_NESTING
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def crash() -> BackendCrashError:
    return BackendCrashError("Claude Agent SDK subprocess terminated unexpectedly.")


def command_line(options: ClaudeAgentOptions) -> list[str]:
    """What the SDK would run for these options. It offers no public way to ask."""
    stock = SubprocessCLITransport("", options)
    try:
        stock._cli_path = stock._find_cli()
    except CLINotFoundError as error:
        raise BackendInitError(str(error)) from None
    return stock._build_command()


def require_cli(agent: Agent) -> None:
    """Where its wheel holds no CLI, the SDK takes an installed one, which may be a Node script."""
    cli = Path(command_line(ClaudeAgentOptions())[0])
    with cli.open("rb") as file:
        is_script = re.match(rb"#!.*\bnode\b", file.readline(256))
    if is_script:
        node = shutil.which("node", path=agent.environment.get("PATH"))
        require_node(node, f"The Claude CLI at {cli}", BackendInitError)


def _shallow(line: bytes) -> bytes:
    """The JSON, with `null` for what nests so deeply that Python might fail to read it.

    A call's arguments then still nest past `MAX_NESTING`, and are refused for that.
    """
    if line.count(b"[") + line.count(b"{") <= _DEEPEST:
        return line
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(line):
        if token[1] and (depth := depth + 1) == _DEEPEST + 1:
            kept += [line[start : token.start()], b"null"]
        elif token[2] and (depth := depth - 1) == _DEEPEST:
            start = token.end()
    return b"".join([*kept, line[start:]])


class Subprocess(Transport):
    """The CLI, which reads and writes one JSON message a line."""

    def __init__(self, process: asyncio.subprocess.Process, log: Path) -> None:
        assert process.stdin and process.stdout  # noqa: S101, PT018
        self._process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self._log = log

    @classmethod
    async def start(
        cls, command: Sequence[str], environment: Mapping[str, str], cwd: Path, folder: Path
    ) -> Self:
        log = folder / "stderr.log"
        try:
            with log.open("wb") as stderr:
                process = await asyncio.create_subprocess_exec(
                    *die_with_parent(list(command)),
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=stderr,
                    cwd=cwd,
                    env=environment,
                    limit=_LONGEST_LINE,
                    # Ctrl-C in the terminal is meant for us.
                    start_new_session=True,
                )
        except OSError as error:
            logger.warning("The Claude subprocess could not start: %s", error)
            raise crash() from error
        return cls(process, log)

    async def connect(self) -> None:
        """`start` has done it."""

    async def write(self, data: str) -> None:
        # A death is reported where it is read.
        if self._process.returncode is None and not self._stdin.is_closing():
            with suppress(ConnectionError):
                self._stdin.write(data.encode())
                await self._stdin.drain()

    async def read_messages(self) -> AsyncIterator[dict[str, Any]]:
        while (line := await self._stdout.readline()).endswith(b"\n"):
            if line.startswith(b"{"):
                yield json.loads(_shallow(line))

    def is_ready(self) -> bool:
        """Whether it is neither dead nor frozen."""
        if self._process.returncode is not None:
            return False
        try:
            status = psutil.Process(self._process.pid).status()
        except psutil.NoSuchProcess:
            return False
        return status not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)

    def last_words(self) -> str:
        with suppress(OSError):
            return self._log.read_text(encoding="utf-8", errors="replace")[-2000:].strip()
        return ""

    async def end_input(self) -> None:
        self._stdin.close()

    def kill(self) -> None:
        # Nothing is gained by a gentler end: the journal has all that is worth keeping.
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                self._process.kill()

    async def close(self) -> None:
        self.kill()
        self._stdin.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._process.wait()
