"""Converts documents in a worker process, which unlike a thread can be stopped."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import PurePath
from typing import Self

import anyio
from msgspec import msgpack

from holodeck.attachments import worker
from holodeck.attachments.document import DOCUMENT_TYPES, Document
from holodeck.attachments.jobs import LENGTH, Job, Refused, Selection, frame
from holodeck.messages.errors import InvalidFileError, TooLargeError
from holodeck.system import extras
from holodeck.system.subprocesses import die_with_parent

_WHOLE = Selection()


class NoTextError(InvalidFileError):
    """A document could be read, but shows no text."""


def is_html(name: str) -> bool:
    return DOCUMENT_TYPES.get(PurePath(name).suffix.lower()) == "text/html"


class Converter:
    """Takes one document at a time. It keeps its worker, which is slow to start."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._worker: asyncio.subprocess.Process | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop()

    async def read(self, name: str, data: bytes, max_characters: int) -> Document:
        """The whole document, in the parts that a search can point to."""
        return await self._run(name, Job(data, max_characters, is_html=is_html(name), by_row=True))

    async def convert(
        self, name: str, data: bytes, max_characters: int, selection: Selection = _WHOLE
    ) -> Document:
        """The document as it is read from end to end, where a sheet is one table."""
        return await self._run(name, Job(data, max_characters, selection, is_html(name)))

    async def _run(self, name: str, job: Job) -> Document:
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
        if not answer.parts:
            notices = "".join(f" It {notice}." for notice in answer.notices)
            raise NoTextError(
                f"{name} holds no text.{notices} If it is a scan, use its pages as images."
            )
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
