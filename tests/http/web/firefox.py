"""Drives Firefox over WebDriver BiDi. Playwright needs commands that Debian's build lacks."""

import asyncio
import itertools
import json
import os
from contextlib import asynccontextmanager

import aiohttp

from tests.http.web.driving import PATIENCE_MS
from tests.support.programs import program

ENTER = "\ue007"
PREFERENCES = """
user_pref("network.dns.disabled", true); // Without names, its own services cannot call home.
user_pref("network.cookie.cookieBehavior", 1); // Another site's frame gets no cookie or storage.
"""


class Firefox:
    """One tab. `faults` has what its scripts have thrown."""

    def __init__(self, socket):
        self.faults = []
        self._socket, self._ids, self._tab = socket, itertools.count(1), None

    async def start(self):
        await self._ask("session.new", capabilities={})
        await self._ask("session.subscribe", events=["log.entryAdded"])
        self._tab = (await self._ask("browsingContext.create", type="tab"))["context"]

    async def open(self, url):
        await self._ask("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    async def reload(self):
        await self._ask("browsingContext.reload", context=self._tab, wait="complete")

    async def enter_frame(self):
        """From now on, it works in the page's one frame."""
        for _ in range(PATIENCE_MS // 50):
            (tab,) = (await self._ask("browsingContext.getTree", root=self._tab))["contexts"]
            if frames := [each for each in tab["children"] if each["url"].startswith("http")]:
                self._tab = frames[0]["context"]
                return
            await asyncio.sleep(0.05)
        raise AssertionError(f"No frame has loaded. Thrown: {self.faults}")

    async def find(self, selector, text=""):
        """Waits for a visible element that has the text."""
        root = '(document.querySelector("holodeck-widget")?.shadowRoot ?? document)'
        expression = f"""[...{root}.querySelectorAll({json.dumps(selector)})].find(
            (node) => node.checkVisibility() && node.textContent.includes({json.dumps(text)}))"""
        options = {"target": {"context": self._tab}, "awaitPromise": False}
        for _ in range(PATIENCE_MS // 50):
            found = await self._ask("script.evaluate", expression=expression, **options)
            if node := found.get("result", {}).get("sharedId"):
                return {"sharedId": node}
            await asyncio.sleep(0.05)
        raise AssertionError(f"No {selector} has {text!r}. Thrown: {self.faults}")

    async def click(self, selector, text=""):
        origin = {"type": "element", "element": await self.find(selector, text)}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        await self._perform("pointer", [move, *press])

    async def type(self, keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        await self._perform("key", strokes)

    async def choose(self, selector, path):
        locator = {"type": "css", "value": selector}
        found = await self._ask("browsingContext.locateNodes", context=self._tab, locator=locator)
        field = {"sharedId": found["nodes"][0]["sharedId"]}
        await self._ask("input.setFiles", context=self._tab, element=field, files=[str(path)])

    async def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        await self._ask("input.performActions", context=self._tab, actions=[source])

    async def _ask(self, method, **params):
        await self._socket.send_json({"id": next(self._ids), "method": method, "params": params})
        while True:
            message = await self._socket.receive_json(timeout=PATIENCE_MS / 1000)
            if message["type"] != "event":
                assert message["type"] == "success", message
                return message["result"]
            if message["params"]["type"] == "javascript":
                self.faults.append(message["params"]["text"])


@asynccontextmanager
async def open_firefox(home):
    (home / "user.js").write_text(PREFERENCES)
    process = await asyncio.create_subprocess_exec(
        *(program("firefox-esr"), "--headless", "--profile", home, "--remote-debugging-port=0"),
        env={"HOME": str(home), "PATH": os.environ["PATH"]},
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        async with asyncio.timeout(PATIENCE_MS / 1000):
            await process.stderr.readuntil(b"BiDi listening on ")
            address = (await process.stderr.readline()).decode().strip()
        async with aiohttp.ClientSession() as client, client.ws_connect(f"{address}/session") as ws:
            await (firefox := Firefox(ws)).start()
            yield firefox
    finally:
        process.terminate()
        await process.communicate()
