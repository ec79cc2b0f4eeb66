"""Serves the script that adds a chat bubble to a site, and the compact page that it frames."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Awaitable, Callable

from blacksheep import Request, Response, Router

from holodeck import Agent, Runtime
from transports.http.operations import find_agent
from transports.http.web import files

_COLOUR = "#0f766e"
_COMPACT = (
    '<link rel="stylesheet" href="assets/compact.css">'
    '<script type="module" src="assets/compact.js"></script></head>'
)


def routes(router: Router, served: dict[str, Runtime]) -> None:
    """Neither needs a key. With `?agent=`, as on the page, they are not the first agent's."""

    def of_agent(
        answer: Callable[[Request, Agent], Awaitable[Response]],
    ) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            name = request.query.get("agent", [*served])[0]
            return await answer(request, find_agent(served, name).agent)

        return handle

    router.add_get("/widget.js", of_agent(_script))
    router.add_get("/widget", of_agent(_frame))


async def _script(request: Request, agent: Agent) -> Response:
    settings = {"origins": agent.web.sites, "title": _title(agent)} | _colours(agent)
    # Every page of a site loads it, so its comments and indentation stay here.
    source = re.sub(r"(?m)^ *(//.*\n|/\*\*.*\n)?", "", await files.text("widget.js"))
    return files.response(request, ".js", source.replace("SETTINGS", json.dumps(settings)).encode())


async def _frame(request: Request, agent: Agent) -> Response:
    """The page itself, with another script to start it."""
    style = ":root{{--brand:{colour};--on-brand:{ink}}}".format_map(_colours(agent))
    head, _, body = (await files.text("index.html")).partition("</head>")
    head = re.sub(r"<script .*</script>|<title>.*</title>", "", head)
    head += f"<title>{html.escape(_title(agent))}</title><style>{style}</style>"
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = files.POLICY.replace("style-src 'self'", f"style-src 'self' 'sha256-{digest}'")
    if sites := agent.web.sites:
        policy = policy.replace("frame-ancestors 'none'", f"frame-ancestors {' '.join(sites)}")
    return files.response(request, ".html", (head + _COMPACT + body).encode(), policy)


def _title(agent: Agent) -> str:
    return agent.web.title or agent.name


def _colours(agent: Agent) -> dict[str, str]:
    """The site's colour, and whichever of black and white has more contrast with it."""
    colour = agent.web.colour or _COLOUR
    digits = colour[1:] if len(colour) == 7 else "".join(2 * digit for digit in colour[1:])
    red, green, blue = ((value / 255) ** 2.2 for value in bytes.fromhex(digits))
    is_light = 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.18
    return {"colour": colour, "ink": "#000" if is_light else "#fff"}
