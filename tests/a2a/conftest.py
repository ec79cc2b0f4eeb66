"""The official Python client, and a served agent for it to call."""

from contextlib import AsyncExitStack

import httpx
import pytest
from a2a.client import ClientConfig, ClientFactory

from tests.a2a.peer import Peer
from tests.http.conftest import serve  # noqa: F401


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:

        async def start(url, headers=None):
            http = await stack.enter_async_context(httpx.AsyncClient(headers=headers, timeout=120))
            configs = (ClientConfig(streaming=each, httpx_client=http) for each in (False, True))
            return Peer(*[await ClientFactory(config).create_from_url(url) for config in configs])

        yield start
