"""Reads the roles that the environment gives to owners, for the server and the terminal alike."""

import re
from collections.abc import Mapping, Sequence

from holodeck import Agent, Caller, ConfigError
from holodeck.hosting import MAX_ID_LENGTH

ROLES_VARIABLE = "HOLODECK_ROLES"


def listed_roles(environment: Mapping[str, str]) -> dict[str, list[str]]:
    """Each owner's. No message quotes an entry, since a key may have been put here by mistake."""
    roles: dict[str, list[str]] = {}
    for number, (owner, role) in enumerate(pairs(environment.get(ROLES_VARIABLE, "")), 1):
        if not (is_name(owner) and is_name(role)) or " " in role:
            raise ConfigError(
                f"Entry {number} of {ROLES_VARIABLE} is not OWNER:ROLE. Separate entries with "
                "commas, and repeat an owner for each role, as in lea:leads,lea:admin."
            )
        if role not in roles.setdefault(owner, []):
            roles[owner].append(role)
    return roles


def is_name(value: object) -> bool:
    """Whether this can be an owner or a role."""
    return isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and value.isprintable()


def pairs(listed: str) -> list[tuple[str, str]]:
    entries = (entry.partition(":") for entry in re.split(r"[,\n]", listed) if entry.strip())
    return [(name.strip(), value.strip()) for name, _, value in entries]


def local_caller(agent: Agent, owner: str, roles: Sequence[str]) -> Caller:
    """The owner, with the roles given and those that a server would give their API key."""
    return Caller(
        owner, tuple(dict.fromkeys([*roles, *listed_roles(agent.environment).get(owner, ())]))
    )
