"""Converts documents in a worker process, which unlike a thread can be stopped."""

import asyncio
import os
import sys
from contextlib import suppress
from typing import Self

import anyio
from msgspec import msgpack

from holodeck.attachments import worker
from holodeck.attachments.document import Document
from holodeck.attachments.jobs import LENGTH, Job, Refused, frame
from holodeck.messages.errors import InvalidFileError, TooLargeError
from holodeck.system import extras
from holodeck.system.subprocesses import die_with_parent


class Converter:
    """Takes one document at a time. It keeps its worker, which is slow to start."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._worker: asyncio.subprocess.Process | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop()

    async def read(self, name: str, job: Job) -> Document:
        """A document that shows no text has no parts."""
        extras.require("documents", "anydoc", f"Reading {name}", InvalidFileError)
        # Outside the deadline, which in mid-start would leave no handle to wait for the worker by.
        self._worker = self._worker or await _start()
        try:
            with anyio.fail_after(self._timeout):
                answer = await _ask(self._worker, job)
        except TimeoutError:
            await self._stop()
            raise InvalidFileError(
                f"{name} was not read within {self._timeout:g} s (execution.file_timeout)."
            ) from None
        except (asyncio.IncompleteReadError, ConnectionError):
            await self._stop()
            raise InvalidFileError(f"{name} cannot be read: its converter crashed.") from None
        if isinstance(answer, Refused):
            error = TooLargeError if answer.too_large else InvalidFileError
            raise error(f"{name} {answer.reason}.")
        return answer

    async def _stop(self) -> None:
        process, self._worker = self._worker, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            with anyio.CancelScope(shield=True):
                await process.communicate()


async def _start() -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *die_with_parent([sys.executable, "-P", worker.__file__]),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        # Each of numpy's threads would reserve a part of the worker's memory limit.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )


async def _ask(process: asyncio.subprocess.Process, job: Job) -> Document | Refused:
    jobs, answers = process.stdin, process.stdout
    assert jobs and answers  # noqa: S101, PT018
    jobs.write(frame(job))
    await jobs.drain()
    (size,) = LENGTH.unpack(await answers.readexactly(LENGTH.size))
    answer: Document | Refused = msgpack.decode(
        await answers.readexactly(size), type=Document | Refused
    )
    return answer
