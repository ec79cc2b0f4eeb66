"""Removes an agent's secrets from the nested values of a report or a written case."""

from typing import Any

from holodeck.config import Agent, redact
from holodeck.messages.values import storable


def redacted(value: Any, agent: Agent) -> Any:
    match value:
        case str():
            return redact(agent, storable(value))
        case dict():
            return {storable(str(key)): redacted(item, agent) for key, item in value.items()}
        case list() | tuple():
            return [redacted(item, agent) for item in value]
    return value
