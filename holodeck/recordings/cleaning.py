"""Takes out of a recording what must stay on this machine: secrets, and the agent's path."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from holodeck.config import Agent, redact
from holodeck.messages.values import storable

T = TypeVar("T")

FOLDER = "<the agent's folder>"


class Cleaner:
    """Claude's file tools take whole paths, which are other ones wherever a project is cloned."""

    def __init__(self, agent: Agent) -> None:
        self.redacts = bool(agent.redact)
        self._agent = agent
        self._folder = str(agent.folder.resolve())
        self._path = re.compile(rf"(?<![\w/]){re.escape(self._folder)}(?![\w-])")

    def text(self, text: str) -> str:
        return self._path.sub(FOLDER, redact(self._agent, storable(text)))

    def clean(self, value: T) -> T:
        """As it would be read from a file."""
        return _with_texts(value, self.text)

    def restore(self, value: T) -> T:
        return _with_texts(value, lambda text: text.replace(FOLDER, self._folder))


def _with_texts(value: T, change: Callable[[str], str]) -> T:
    def changed(item: Any) -> Any:
        match item:
            case str():
                return change(item)
            case dict():
                return {change(str(key)): changed(each) for key, each in item.items()}
            case list() | tuple():
                return [changed(each) for each in item]
        return item

    return msgspec.convert(changed(msgspec.to_builtins(value)), type(value))
