"""Reads the API keys, and their owners' roles, from the environment."""

import logging
import re
from collections.abc import Mapping

from holodeck import Caller, ConfigError
from holodeck.hosting import MAX_ID_LENGTH

KEYS_VARIABLE = "HOLODECK_API_KEYS"
ROLES_VARIABLE = "HOLODECK_ROLES"

logger = logging.getLogger(__name__)


def api_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """The owner of each key. No message quotes an entry, since any part of it may be a key."""
    listed = environment.get(KEYS_VARIABLE, "")
    entries = _pairs(listed)
    if listed and not entries:
        raise ConfigError(f"{KEYS_VARIABLE} is set but holds no key. Write OWNER:KEY, or unset it.")
    owners: dict[str, str] = {}
    for number, (owner, key) in enumerate(entries, 1):
        if not (is_name(owner) and re.fullmatch(r"[!-~]+", key)):
            raise ConfigError(
                f"Entry {number} of {KEYS_VARIABLE} is not OWNER:KEY. Separate entries with "
                "commas, and write each key in ASCII without spaces."
            )
        if owners.setdefault(key, owner) != owner:
            raise ConfigError(f"Entry {number} of {KEYS_VARIABLE} repeats another owner's key.")
    return owners


def key_holders(environment: Mapping[str, str]) -> dict[str, Caller]:
    """The caller that each key stands for. None has a token: our keys go to no tool."""
    owners = api_keys(environment)
    roles: dict[str, dict[str, None]] = {owner: {} for owner in owners.values()}
    for number, (owner, role) in enumerate(_pairs(environment.get(ROLES_VARIABLE, "")), 1):
        if not (is_name(owner) and is_name(role)) or " " in role:
            raise ConfigError(
                f"Entry {number} of {ROLES_VARIABLE} is not OWNER:ROLE. Separate entries with "
                "commas, and repeat an owner for each role, as in lea:leads,lea:admin."
            )
        if owner in roles:
            roles[owner][role] = None
        else:
            logger.warning(
                "Entry %d of %s has no effect: its owner has no API key.", number, ROLES_VARIABLE
            )
    return {key: Caller(owner, tuple(roles[owner])) for key, owner in owners.items()}


def is_name(value: object) -> bool:
    """Whether this can be an owner or a role."""
    return isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and value.isprintable()


def _pairs(listed: str) -> list[tuple[str, str]]:
    entries = (entry.partition(":") for entry in re.split(r"[,\n]", listed) if entry.strip())
    return [(name.strip(), value.strip()) for name, _, value in entries]
