"""Disk space set aside beside a SQLite store, since even deleting has to write to its log."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

STEP = 256 * 1024
MOST = 8 * 1024 * 1024
"""Twice what the log holds before SQLite moves it into the file."""


class Reserve:
    """A file of filler about as large as the store, up to `MOST`. All its processes share it."""

    def __init__(self, database: Path) -> None:
        self._database = database.resolve()
        self._file = self._database.with_name(f"{self._database.name}-reserve")

    def fill(self, wanted: int) -> bool:
        """Take at most half of the free space. False if that is less than what is wanted."""
        has_room = True
        with suppress(OSError):  # The store works without a reserve until the disk is full.
            self._file.touch(self._database.stat().st_mode & 0o666)
            with self._file.open("r+b") as file:
                # Not appended, or two processes that fill it together would take a half each.
                held = file.seek(0, os.SEEK_END)
                affordable = (held + shutil.disk_usage(self._file).free) // 2
                has_room = max(held, affordable) >= wanted
                # Random, so that a file system which compresses cannot make less of it.
                file.write(os.urandom(max(0, min(wanted, affordable) - held)))
        return has_room

    def covers(self, store_size: int, unwritten: int) -> bool:
        """Whether the log could still move into the file, with half of the reserve to spare.

        A log that cannot move cannot be emptied, and then nothing can be deleted.
        """
        try:
            needed = store_size - self._database.stat().st_size + unwritten
            spare = self._file.stat().st_size // 2 if self._file.exists() else 0
            return needed <= shutil.disk_usage(self._database).free + spare
        except OSError:
            return True

    def release(self) -> None:
        with suppress(OSError):
            os.truncate(self._file, 0)


def wanted_for(store_size: int) -> int:
    return min(MOST, (store_size // STEP + 1) * STEP)
