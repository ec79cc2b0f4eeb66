"""Reads and writes a folder of recordings: a JSON file for each case, and one of embeddings."""

import hashlib
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from holodeck.messages.errors import ConfigError
from holodeck.recordings.format import FORMAT, Recording

T = TypeVar("T")

EMBEDDINGS = "embeddings.json"


class _Versioned(msgspec.Struct):
    format: int


def file_name(title: str, identity: str) -> str:
    """Safe on any file system. The hash parts the titles that would come out alike."""
    words = re.sub(r"[^a-z0-9]+", "-", title.lower())[:60].strip("-") or "case"
    return f"{words}-{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:8]}.json"


def read_recording(path: Path) -> Recording | None:
    if (found := _read(path, _Versioned)) and found.format > FORMAT:
        raise ConfigError(f"{path} was recorded by a later version of HoloDeck.")
    return _read(path, Recording)


def read_embeddings(folder: Path) -> dict[str, dict[str, bytes]]:
    return _read(folder / EMBEDDINGS, dict[str, dict[str, bytes]]) or {}


def write(path: Path, value: Any) -> None:
    """A run that is cut off leaves the old file whole."""
    draft = path.with_suffix(".part")
    try:
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")
        draft.replace(path)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None


def _read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not a recording ({error}). Delete it and record.") from None
