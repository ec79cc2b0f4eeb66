"""Notes which of a user's files this process reads, once asked to, so that edits are seen."""

from pathlib import Path

Stamp = tuple[int, int, int] | None
"""It differs once the file has been written or replaced. None is a file that is not there."""

_stamps: dict[Path, Stamp] | None = None


def noted() -> dict[Path, Stamp]:
    """Each file that is read from the first call on, as it was when it was first read."""
    global _stamps
    if _stamps is None:
        _stamps = {}
    return _stamps


def note(path: str | Path) -> None:
    """Call it before reading, so that an edit in between is not missed. Any thread may."""
    if _stamps is not None and (file := Path(path).absolute()) not in _stamps:
        _stamps[file] = stamp(file)


def stamp(path: Path) -> Stamp:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return found.st_mtime_ns, found.st_size, found.st_ino
