"""Who the person at the terminal says they are."""

from collections.abc import Sequence

from holodeck import Agent, Caller, ConfigError


def local_caller(agent: Agent, owner: str, roles: Sequence[str]) -> Caller:
    """The owner, with the roles given and those that a server would give their API key."""
    return Caller(owner, tuple(dict.fromkeys([*roles, *_listed(agent).get(owner, ())])))


def _listed(agent: Agent) -> dict[str, list[str]]:
    listed: dict[str, list[str]] = {}
    entries = agent.environment.get("HOLODECK_ROLES", "").replace("\n", ",").split(",")
    for entry in filter(str.strip, entries):
        owner, _, role = map(str.strip, entry.partition(":"))
        if not (owner and role and " " not in role):
            raise ConfigError("HOLODECK_ROLES must be OWNER:ROLE entries, separated by commas.")
        listed.setdefault(owner, []).append(role)
    return listed
