"""A session's private folder, and the removal of it with every command that the session started.

Bash commands leave the subprocess's process group and outlive it, so they are found by a variable
that they inherit. The janitor runs this file as a script, so it imports nothing of ours.
"""

import asyncio
import os
import shutil
import sys
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from pathlib import Path

import psutil

MARK = "HOLODECK_CLAUDE_FOLDER"
_PREFIX = "holodeck-claude-"
_LONGEST_ROOT_OF_SOCKETS = 36
"""A socket's path has at most 107 bytes."""
_STILL_NEEDED = {
    *("before-commands.sh", "shell-snapshots", "session-env", "sessions", "plugins"),
    *(".claude.json", "stderr.log"),
}
"""What a live subprocess goes on using. None of it holds any of the conversation."""


def roots() -> tuple[Path, Path]:
    """The temporary folder, and one with a short path."""
    return Path(tempfile.gettempdir()).resolve(), Path("/tmp").resolve()  # noqa: S108


def create(*, for_sockets: bool = False) -> Path:
    usual, short = roots()
    root = short if for_sockets and len(bytes(usual)) > _LONGEST_ROOT_OF_SOCKETS else usual
    return Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-", dir=root))


def wipe(folder: Path) -> None:
    """Remove what a turn has left: the instructions with their facts, transcripts and outputs.

    The subprocess has them in memory. On disk they would outlast an erase by another process.
    """
    for parent, folders, files in os.walk(folder):
        if parent == str(folder):
            folders[:] = set(folders) - _STILL_NEEDED
            # The links here lead to the user's own settings, and the sockets are the sandbox's.
            paths = (folder / name for name in set(files) - _STILL_NEEDED)
            files[:] = [path.name for path in paths if not (path.is_symlink() or path.is_socket())]
        for name in files:
            with suppress(OSError):
                Path(parent, name).unlink()


def remove(folder: Path, *, ran_commands: bool = True) -> None:
    # A command may fork while it is being killed, so look again.
    for _ in range(5):
        if not (ran_commands and _kill_commands(folder)):
            break
    shutil.rmtree(folder, ignore_errors=True)


def _kill_commands(folder: Path) -> bool:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(MARK) == str(folder):
                found += [process, *process.children(recursive=True)]
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    return bool(found)


def sweep(dying: int | None = None) -> None:
    """Remove what dead processes left behind."""
    for folder in [each for root in {*roots()} for each in root.glob(f"{_PREFIX}*-*")]:
        owner = folder.name.removeprefix(_PREFIX).partition("-")[0]
        if owner.isdecimal() and (int(owner) == dying or not psutil.pid_exists(int(owner))):
            remove(folder)


async def start_janitor() -> Process | None:
    """A sleeping shell that sweeps when its input closes, which is when this process dies."""
    if os.name != "posix":
        return None
    script = ("/bin/sh", "-c", 'read _; exec "$@"', "sh", sys.executable, "-P", __file__)
    return await asyncio.create_subprocess_exec(
        *script,
        str(os.getpid()),
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
        start_new_session=True,
    )


if __name__ == "__main__":
    sweep(dying=int(sys.argv[1]))
