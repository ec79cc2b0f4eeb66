"""Where workspaces' folders lie, so that any process of the user's can erase them. It blocks."""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from holodeck.messages.keys import Key
from holodeck.workspaces.folder import remove_tree

_PROCESS = os.urandom(4).hex()
"""Tells this process from an earlier one with its number, as in a restarted container."""


def new_path(store: str, key: Key) -> Path:
    return _root() / f"{_name(store, key)}-{os.getpid()}-{_PROCESS}-{os.urandom(4).hex()}"


def erase(store: str, key: Key) -> None:
    """Remove a conversation's folders, whichever process has made them."""
    if _is_ours(root := _usual_root()):
        for path in root.glob(f"{_name(store, key)}-*"):
            remove_tree(path)


def sweep() -> None:
    """Remove what dead processes have left."""
    for path in root.glob("*-*-*-*") if _is_ours(root := _usual_root()) else ():
        with suppress(ValueError):
            _, pid, process, _ = path.name.split("-")
            if process != _PROCESS if int(pid) == os.getpid() else not psutil.pid_exists(int(pid)):
                remove_tree(path)


def _name(store: str, key: Key) -> str:
    return hashlib.blake2s(repr((store, key)).encode(), digest_size=12).hexdigest()


def _usual_root() -> Path:
    return Path(tempfile.gettempdir()).resolve() / f"holodeck-workspaces-{os.getuid()}"


def _root() -> Path:
    with suppress(FileExistsError):
        _usual_root().mkdir(mode=0o700)
    return _usual_root() if _is_ours(_usual_root()) else _private_root()


@cache
def _private_root() -> Path:
    """For when another user has taken the usual name."""
    return Path(tempfile.mkdtemp(prefix="holodeck-workspaces-")).resolve()


def _is_ours(root: Path) -> bool:
    with suppress(OSError):
        found = root.lstat()
        return found.st_uid == os.getuid() and found.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700
    return False
