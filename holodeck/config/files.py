"""Reads the text files that users write."""

import json
import re
from pathlib import Path
from typing import Any

from holodeck.messages.errors import ConfigError
from holodeck.messages.values import MAX_NESTING, nests_too_deeply, utf8_text
from holodeck.system import read_files

MAX_FILE_BYTES = 4 << 20

# Text between two rules is front matter only if it opens with a key, as YAML does.
_FRONT_MATTER = re.compile(
    r"\A\s*---[ \t]*\n(?:(?:[ \t]*(?:#.*)?\n)*[\w-]+:(?:.*\n)+?)?(?:---|\.\.\.)[ \t]*$", re.M
)


def read_text(path: str | Path, limit: int = MAX_FILE_BYTES, *, is_data: bool = False) -> str:
    """The text of a UTF-8 file of at most `limit` bytes, with `\\n` for every line ending.

    Unless it `is_data`, the file is part of an agent, which is outdated once the file is edited.
    """
    if not is_data:
        read_files.note(path)
    try:
        with Path(path).open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise ConfigError(f"{path} is larger than {limit / (1 << 20):g} MB, the limit.")
        return utf8_text(data)
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist.") from None
    except UnicodeError:
        kind = '"CSV UTF-8"' if Path(path).suffix.lower() == ".csv" else "UTF-8"
        raise ConfigError(f"{path} is not UTF-8 text. Save it as {kind}.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None


def read_prose(path: Path) -> str:
    """The text of instructions or a prompt, without its front matter."""
    text = _FRONT_MATTER.sub("", read_text(path), 1).strip()
    if not text:
        raise ConfigError(f"{path} is empty.")
    return text


def read_json_object(path: Path) -> dict[str, Any]:
    too_deep = ConfigError(f"{path} is nested more than {MAX_NESTING} levels deep, the limit.")
    try:
        found = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{path}:{error.lineno}: this is not valid JSON: {error.msg}. "
            "It takes one object, with no comments, trailing commas or ``` lines."
        ) from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise ConfigError(f"{path} has too long a number.") from None
    if nests_too_deeply(found):
        raise too_deep
    if not isinstance(found, dict):
        raise ConfigError(f"{path} must hold a JSON object.")
    return found
