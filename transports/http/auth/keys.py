"""Reads the API keys, and their owners' roles, from the environment."""

import logging
import re
from collections.abc import Mapping

from holodeck import Caller, ConfigError
from transports.roles import ROLES_VARIABLE, is_name, listed_roles, pairs

KEYS_VARIABLE = "HOLODECK_API_KEYS"

logger = logging.getLogger(__name__)


def api_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """The owner of each key. No message quotes an entry, since any part of it may be a key."""
    listed = environment.get(KEYS_VARIABLE, "")
    entries = pairs(listed)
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
    roles = listed_roles(environment)
    for number, owner in enumerate(roles, 1):
        if owner not in owners.values():
            logger.warning(
                "Owner %d of %s has no API key, so their roles have no effect.",
                number,
                ROLES_VARIABLE,
            )
    return {key: Caller(owner, tuple(roles.get(owner, ()))) for key, owner in owners.items()}
