"""A served agent, with a client that points at it."""

from contextlib import ExitStack

import pytest

from tests.http.client import Client
from tests.support.server import serve_in_thread


@pytest.fixture
def serve():
    """Serves an agent file on uvicorn until the test ends, and gives a client."""
    with ExitStack() as stack:

        def start(agent, **options):
            server = stack.enter_context(serve_in_thread(agent, **options))
            return stack.enter_context(Client(server.url))

        yield start


@pytest.fixture
def api(serve, write_agent, provider):
    """A plain agent, on each backend."""
    return serve(write_agent(provider))
