"""The agents of one server: how a request finds its own, and the settings that they share."""

from collections.abc import Iterable, Sequence

from holodeck import Agent, ConfigError, NotFoundError, Runtime
from transports.http.auth.keys import KEYS_VARIABLE
from transports.roles import ROLES_VARIABLE

PREFIX = "/agent/{name}"


def by_name(runtimes: Iterable[Runtime]) -> dict[str, Runtime]:
    """The runtimes in the order given. The first answers requests that name no agent."""
    served: dict[str, Runtime] = {}
    for runtime in runtimes:
        if (name := runtime.agent.name) in served:
            raise ConfigError(f"Two agents are named {name!r}. Give each a name of its own.")
        served[name] = runtime
    if not served:
        raise ConfigError("There is no agent to serve. Give at least one runtime.")
    return served


def find(served: dict[str, Runtime], name: str) -> Runtime:
    if runtime := served.get(name):
        return runtime
    if len(served) == 1:
        raise NotFoundError(f"The agent here is {next(iter(served))!r}, not {name!r}.")
    raise NotFoundError(f"No agent here is named {name!r}. /agents lists them.")


def sign_in_settings(agents: Sequence[Agent]) -> dict[str, str]:
    """The keys, roles and JWT settings, which guard every agent whichever of them sets them."""
    settings: dict[str, str] = {}
    for agent in agents:
        for name, value in agent.environment.items():
            is_ours = name in (KEYS_VARIABLE, ROLES_VARIABLE) or name.startswith("HOLODECK_JWT_")
            if is_ours and settings.setdefault(name, value) != value:
                raise ConfigError(
                    f"{name} has another value for {agent.name!r} than for an agent before it. "
                    "One server has one set of keys and roles, so set it in one place."
                )
    return settings
