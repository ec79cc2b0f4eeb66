"""Who the person at the terminal says they are."""

from collections.abc import Sequence

from holodeck import Agent, Caller
from transports.roles import listed_roles


def local_caller(agent: Agent, owner: str, roles: Sequence[str]) -> Caller:
    """The owner, with the roles given and those that a server would give their API key."""
    return Caller(
        owner, tuple(dict.fromkeys([*roles, *listed_roles(agent.environment).get(owner, ())]))
    )
