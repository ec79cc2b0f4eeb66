"""What a user does on the page, and a network on the way to the server that can be made to fail."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import expect

PATIENCE_MS = 60_000
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def box(page):
    return page.get_by_role("textbox", name="Message")


async def settled(page):
    await expect(page.locator("#thread")).to_have_attribute("data-state", "idle")


async def sign_in(page, url, key):
    await page.goto(url)
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")
    await settled(page)


async def say(page, text):
    await settled(page)
    await box(page).fill(text)
    await button(page, "Send").click()


async def unfold(fold):
    """Opens it by keyboard, and waits for the `toggle` event, on which the page scrolls to it."""
    await fold.evaluate(
        """(fold) => {
            fold.toggled = new Promise((done) => fold.addEventListener("toggle", done));
        }"""
    )
    await fold.locator("> summary").press("Enter")
    await fold.evaluate("(fold) => fold.toggled.then(() => null)")


async def expect_replies(page, *texts):
    """These are all the pieces of text in the conversation's replies, and no turn is running."""
    await expect(page.locator(".prose")).to_have_text(list(texts))
    await settled(page)
    await expect(page.locator(".prose")).to_have_text(list(texts))


async def expect_layout(page, *pieces):
    """The replies consist of these folds, texts, cards and marks, each as `kind: text`."""
    await settled(page)
    shown = await page.locator(".reply > :not(footer)").evaluate_all(
        """nodes => nodes.map((node) => {
            const text = (node.querySelector(".verbatim, .state") ?? node).textContent.trim();
            return `${node.className}: ${text}`;
        })"""
    )
    assert shown == list(pieces)


class Relay:
    """Passes TCP on to `target`. While `loses_answers`, requests arrive but answers do not."""

    def __init__(self):
        self.target = None
        self.loses_answers = False
        self.connections = 0
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def _connect(self, from_browser, to_browser):
        self.connections += 1
        self._writers.append(to_browser)
        from_server, to_server = await asyncio.open_connection(
            "127.0.0.1", urlsplit(self.target).port
        )
        self._writers.append(to_server)
        await asyncio.gather(
            self._pass(from_browser, to_server, lambda: False),
            self._pass(from_server, to_browser, lambda: self.loses_answers),
        )

    async def _pass(self, reader, writer, loses):
        with suppress(ConnectionError):
            while (data := await reader.read(1 << 16)) and not (loses() or writer.is_closing()):
                writer.write(data)
        writer.close()
