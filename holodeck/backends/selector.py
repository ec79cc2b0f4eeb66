"""Picks the backend for an agent's provider, and imports its SDK only then."""

from importlib import import_module
from typing import TYPE_CHECKING

from anyio import to_thread

from holodeck.backends.protocols import AgentBackend
from holodeck.config import Agent
from holodeck.messages.errors import ConfigError
from holodeck.system.startup import Startup

if TYPE_CHECKING:
    from holodeck.tools.toolbox import Toolbox


class BackendSelector:
    """Makes the built-in backend that an agent's provider needs."""

    @staticmethod
    async def create(
        agent: Agent, startup: Startup | None = None, *, toolbox: "Toolbox | None" = None
    ) -> AgentBackend:
        """The initialised backend. Its `teardown` is the caller's to await."""
        package = "claude" if agent.model.provider == "anthropic" else "semantic_kernel"
        if package == "claude" and startup and startup.kernel is not None:
            raise ConfigError(
                "A kernel cannot be used with provider: anthropic, which runs on the Claude Agent "
                "SDK. Leave out `kernel`, or name another provider in the agent file."
            )
        name = "holodeck.workflows.backend" if agent.workflow else f"holodeck.backends.{package}"
        module = await to_thread.run_sync(import_module, name)  # An SDK takes seconds to import.
        backend: AgentBackend = module.Backend(agent, startup or Startup(), toolbox)
        await backend.initialize()
        return backend
