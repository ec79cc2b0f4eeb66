"""A served agent, and clients that point at it."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.http.client import Client, Frontend
from tests.support.programs import npm_install, program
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


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return npm_install(Path(__file__).with_name("agui_client"), tmp_path_factory) / "drive.js"


@pytest.fixture
def connect(driver):
    """Gives the official AG-UI client, whose verifier checks every run."""
    with ExitStack() as stack:

        def start(server, *options):
            command = [program("node"), driver, f"{server.url}/awp", *options]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
            process = stack.enter_context(subprocess.Popen(command, **pipes))
            stack.callback(process.kill)
            return Frontend(process)

        yield start
