"""Saves a reply's files where the user can find them."""

from itertools import count
from pathlib import Path

from holodeck import File
from holodeck.hosting import safe_name

FOLDER = Path("holodeck-files")
"""A model chooses the names, and in the user's own folder one could be `conftest.py`."""


def save(file: File) -> Path:
    """Under its name, or a numbered one if another file has that. This blocks."""
    if not FOLDER.is_dir():
        FOLDER.mkdir()
        (FOLDER / ".gitignore").write_text("*\n")
    path = first = FOLDER / safe_name(file.name)
    numbers = count(2)
    while True:
        try:
            with path.open("xb") as stream:
                stream.write(file.data)
        except FileExistsError:
            if not _holds(path, file.data):
                path = first.with_name(f"{first.stem}-{next(numbers)}{first.suffix}")
                continue
        return path


def _holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data
