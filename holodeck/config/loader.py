"""Loads an agent file: joins it with the settings, the environment and the files that it names."""

import logging
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from holodeck.config import environment, schema
from holodeck.config.document import read_document
from holodeck.config.preparers import preparers
from holodeck.config.reader import FloodError, Reader
from holodeck.config.settings import read_settings, reject_misplaced_limits
from holodeck.config.team import with_team
from holodeck.config.unknown_keys import restrictions
from holodeck.messages.errors import ConfigError

logger = logging.getLogger(__name__)

_MOST_SHOWN = 50
_OF_TESTS = re.compile("test|eval|metric", re.IGNORECASE)


def load_agent(path: str | Path, *, shell: Mapping[str, str] | None = None) -> schema.Agent:
    """The agent that the file describes. `ConfigError` lists all of its mistakes.

    `shell` holds the variables that outrank those of `.env` files: by default, `os.environ`.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        path /= "agent.yaml"
    agent = with_team(_load_one(path, shell), path, partial(_load_one, shell=shell))
    for member in agent.team.values():
        if member.schedules or member.limits.per_owner != schema.Limits().per_owner:
            message = "%s: in this team, %s's schedules and limits.per_owner have no effect."
            logger.warning(message, path, member.name)
    return agent


def _load_one(path: Path, shell: Mapping[str, str] | None) -> schema.Agent:
    mistakes: list[str] = []
    root = read_document(path, mistakes)
    if not root.entries:
        raise ConfigError(f"{path} describes no agent. It needs name, model and instructions.")
    folder = path.parent.resolve()
    reader = Reader(folder, environment.gather_variables(folder, shell), restrictions(schema.Agent))
    reader.mistakes = mistakes
    reader.preparers = preparers(read_settings(reader))
    try:
        agent: schema.Agent = reader.read(root, schema.Agent, "")
        reject_misplaced_limits(reader, root)
    except FloodError as error:
        raise ConfigError("\n".join([*_shown(mistakes or reader.warnings), str(error)])) from None
    for warning in _shown(reader.warnings):
        logger.warning("%s", warning)
    if reader.mistakes:
        raise ConfigError("\n".join(_shown(reader.mistakes)))
    if reader.ignored:
        names = ", ".join(dict.fromkeys(reader.ignored))
        logger.warning("%s: these keys have no effect in this runtime: %s.", path, names)
    _warn_of_idle_restrictions(agent, path)
    unknown = [said for key, said in reader.unknown_keys.items() if _OF_TESTS.match(key)]
    paths = tuple(dict.fromkeys(reader.paths))
    return replace(agent, paths=paths, unknown_test_keys=tuple(_shown(unknown)))


def _warn_of_idle_restrictions(agent: schema.Agent, path: Path) -> None:
    forbidden = {"claude": agent.claude.disallowed_tools, "openai": agent.openai.disallowed_tools}
    used, idle = (
        ("claude", "openai") if agent.model.provider == "anthropic" else ("openai", "claude")
    )
    if forbidden[idle] and not forbidden[used]:
        message = "%s: %s.disallowed_tools does not apply to %s. Use %s.disallowed_tools."
        logger.warning(message, path, idle, agent.model.provider, used)


def _shown(messages: list[str]) -> list[str]:
    """The messages in the order of their files and lines, without repeats or a flood."""

    def position(message: str) -> tuple[str, int]:
        place = re.match(r"(.*?):(\d+): ", message)
        return (place[1], int(place[2])) if place else (message, 0)

    unique = sorted(dict.fromkeys(messages), key=position)
    more = len(unique) - _MOST_SHOWN
    return unique[:_MOST_SHOWN] + ([f"And {more:,} more."] if more > 0 else [])
