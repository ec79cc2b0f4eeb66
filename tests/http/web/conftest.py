"""Fixtures that open the chat page in Chromium, against a real server and the scripted model."""

from contextlib import ExitStack, asynccontextmanager

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.http.web.driving import PATIENCE_MS, QUIET, Relay
from tests.support.programs import program
from tests.support.server import serve_in_thread


@pytest.fixture
def serve(write_agent):
    """Starts a server. `app` wraps its app, and other keywords go to `write_agent`."""
    with ExitStack() as stack:

        def start(provider="openai", *, app=None, **agent):
            return stack.enter_context(serve_in_thread(write_agent(provider, **agent), app=app))

        yield start


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        yield chromium
        await chromium.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, serve):
    """It depends on `serve` so that it closes first, and the server has no stream to wait for."""
    async with _watched_page(browser) as opened:
        yield opened


@pytest_asyncio.fixture(loop_scope="module")
async def other_page(browser, serve):
    """A page in somebody else's browser."""
    async with _watched_page(browser) as opened:
        yield opened


@asynccontextmanager
async def _watched_page(browser):
    """Fails its test if a script throws, or tries what the content security policy forbids."""
    # Without a GPU, an animation keeps a core busy.
    context = await browser.new_context(
        permissions=["clipboard-read", "clipboard-write"], reduced_motion="reduce"
    )
    context.set_default_timeout(PATIENCE_MS)
    expect.set_options(timeout=PATIENCE_MS)
    faults = []
    context.on("weberror", lambda thrown: faults.append(thrown.error.stack))
    await context.expose_function("reportViolation", lambda directive: faults.append(directive))
    await context.add_init_script(
        "addEventListener('securitypolicyviolation', (e) => reportViolation(e.effectiveDirective))"
    )
    opened = await context.new_page()
    opened.faults = faults
    yield opened
    await context.close()
    assert faults == []


@pytest_asyncio.fixture(loop_scope="module")
async def relay():
    async with Relay() as network:
        yield network
