"""Gathers the variables that an agent sees, and fills them into `${VAR}` slots."""

import io
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from holodeck.config.files import MAX_FILE_BYTES, read_text
from holodeck.messages.errors import ConfigError
from holodeck.system import read_files, state_folder

logger = logging.getLogger(__name__)

_SLOT = re.compile(r"(\$?)\$\{ *([A-Za-z_]\w*) *(?::-([^{}]*))?\}")


def user_folder() -> Path:
    return Path.home() / state_folder.NAME


def gather_variables(agent_folder: Path, shell: Mapping[str, str] | None = None) -> dict[str, str]:
    """The shell over `.env` beside the agent, over `./.env`, over the user's own."""
    # As a default argument, `help` would print the environment, with its keys.
    given = os.environ if shell is None else shell
    shell = {name: value for name, value in given.items() if value}
    found: dict[str, str] = {}
    for folder in reversed(dict.fromkeys([agent_folder, Path.cwd(), user_folder()])):
        if (path := folder / ".env").is_dir():  # A virtual environment.
            continue
        read_files.note(path)
        if path.exists():
            found |= read_variables(path, shell, found)
    return found | shell


def read_variables(
    path: Path, above: Mapping[str, str], below: Mapping[str, str] = {}
) -> dict[str, str]:
    """A `.env` file's values. Its slots are filled from `above`, its own lines, then `below`."""
    text = read_text(path)
    found: dict[str, str] = {}
    known = {**below, **above}
    room = MAX_FILE_BYTES
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and binding.value is None):
            typed = binding.original.string
            line = binding.original.line + typed[: len(typed) - len(typed.lstrip())].count("\n")
            logger.warning("%s:%d: this line is not NAME=value, so it is skipped.", path, line)
        elif binding.key and binding.value:
            room -= sum(len(known.get(name, "")) for _, name, _ in _SLOT.findall(binding.value))
            if room < 0:
                raise ConfigError(f"{path}: its variables expand past {MAX_FILE_BYTES >> 20} MB.")
            if value := fill(binding.value, known)[0]:
                found[binding.key] = value
                known[binding.key] = above.get(binding.key, value)
    return found


def as_plain_text(text: str) -> str:
    """What to write so that `fill` gives back this very text."""
    return _SLOT.sub(lambda slot: f"${slot[0]}", text)


def variables_in(text: str) -> set[str]:
    return {name for escaped, name, _ in _SLOT.findall(text) if not escaped}


def fill(text: str, variables: Mapping[str, str]) -> tuple[str, list[str]]:
    """The text with its slots filled, and the variables that were needed but are not set."""
    unset: list[str] = []

    def value(slot: re.Match[str]) -> str:
        escaped, name, default = slot.groups()
        if escaped:
            return slot[0][1:]
        if name not in variables and default is None:
            unset.append(name)
        return variables.get(name, default or "")

    return _SLOT.sub(value, text), unset
