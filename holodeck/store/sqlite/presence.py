"""Which processes have a SQLite store open: each holds a lock on an empty file beside it.

The system releases a lock the moment that its process dies, however it dies.
"""

import glob
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from filelock import BaseFileLock, FileLock, Timeout


class FilePresence:
    """Takes this process's lock when it is made, and removes the files of dead processes."""

    def __init__(self, database: Path) -> None:
        database = database.resolve()
        self._folder, self._prefix = database.parent, f"{database.name}-process-"
        self._mode = database.stat().st_mode & 0o666
        for file in self._folder.glob(f"{glob.escape(self._prefix)}*"):
            self._is_locked(file.name.removeprefix(self._prefix))
        # Another process that is starting may remove the file before it is locked.
        while True:
            self.me = token_hex(8)
            with suppress(Timeout):
                self._lock = self._take_lock(self.me)
                if self._file(self.me).exists():
                    break
                self._lock.release()

    async def is_alive(self, process: str) -> bool:
        return process == self.me or self._is_locked(process)

    def close(self) -> None:
        self._remove(self.me, self._lock)

    def _is_locked(self, process: str) -> bool:
        if not (process.isalnum() and self._file(process).exists()):
            return False
        try:
            lock = self._take_lock(process)
        except OSError:  # It is held, which is a `Timeout`, or this user may not look.
            return True
        self._remove(process, lock)
        return False

    def _take_lock(self, process: str) -> BaseFileLock:
        lock = FileLock(self._file(process), mode=self._mode, thread_local=False, blocking=False)
        lock.acquire()
        return lock

    def _remove(self, process: str, lock: BaseFileLock) -> None:
        with suppress(OSError):
            self._file(process).unlink()
        lock.release()

    def _file(self, process: str) -> Path:
        return self._folder / f"{self._prefix}{process}"
