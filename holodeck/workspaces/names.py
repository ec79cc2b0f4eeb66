"""Which names a workspace takes, and what type of file a name stands for."""

import mimetypes
import re
import unicodedata
from pathlib import PurePosixPath

MAX_DEPTH = 20
_LONGEST_NAME = 200
"""In bytes, which leaves a file system's 255 room for a number."""
_UNSAFE = re.compile(r'^[.~-]|[<>:"|?*`$]')
_MIME_TYPE = re.compile(r"[a-z0-9][\w.+-]{0,99}/[a-z0-9][\w.+-]{0,99}", re.ASCII)
_OFFICE = "application/vnd.openxmlformats-officedocument."
_NEWER_TYPES = {
    ".docx": f"{_OFFICE}wordprocessingml.document",
    ".pptx": f"{_OFFICE}presentationml.presentation",
    ".xlsx": f"{_OFFICE}spreadsheetml.sheet",
    ".md": "text/markdown",
    ".webp": "image/webp",
}
"""Python knows these only where the system has a list of its own."""


def safe_name(name: str) -> str:
    """The name's last part, as that of a plain file which is neither hidden nor an option."""
    last = unicodedata.normalize("NFC", re.split(r"[/\\]", name.rstrip("/\\"))[-1])
    printable = "".join(each if each.isprintable() else " " for each in last).strip().rstrip(".")
    path = PurePosixPath(_UNSAFE.sub("_", printable) or "file")
    suffix = path.suffix if len(path.suffix) <= 20 else ""
    stem = path.name.removesuffix(suffix).encode()[: _LONGEST_NAME - len(suffix.encode())]
    return stem.decode(errors="ignore") + suffix


def is_safe_path(path: str) -> bool:
    """Whether it stays inside the folder, and can be stored and shown."""
    parts = path.split("/")
    return (
        len(parts) <= MAX_DEPTH
        and not any(unicodedata.category(each) in ("Cc", "Cs") for each in path)
        and all(part not in ("", ".", "..") and len(part.encode()) <= 255 for part in parts)
    )


def is_hidden(path: str) -> bool:
    """Such a file is kept, but is not given to the user."""
    return any(part.startswith(".") or part == "__pycache__" for part in path.split("/"))


def mime_type_of(name: str, claimed: str | None = None) -> str:
    """Always of the plain form `type/subtype`, so it is safe in a header."""
    if _MIME_TYPE.fullmatch(plain := str(claimed).partition(";")[0].strip().lower()):
        return plain
    suffix = PurePosixPath(name).suffix.lower()
    known = _NEWER_TYPES.get(suffix) or mimetypes.guess_type(f"file{suffix}")[0]
    return known or "application/octet-stream"
