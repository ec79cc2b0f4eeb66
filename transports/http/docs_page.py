"""Serves the OpenAPI document and its page, with Swagger UI from an installed package."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from anyio import to_thread
from blacksheep import Content, Request, Response, Router

from holodeck import NotFoundError
from transports.http.operations import json_response, root_path

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>API documentation</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="{up}docs/swagger-ui.css">
<div id="docs" data-url="{up}openapi.json"></div>
<script src="{up}docs/swagger-ui-bundle.js"></script>
<script src="{up}docs/start.js"></script>
"""
_START = b"""const domNode = document.getElementById("docs");
const url = new URL(domNode.dataset.url, location);
fetch(url).then((response) => response.json()).then((spec) => {
  // The server may not know of a proxy's prefix.
  spec.servers = [{ url: new URL(".", url).href }];
  SwaggerUIBundle({ domNode, spec, validatorUrl: null });
});
"""
_POLICY = (
    b"default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    b"frame-ancestors 'none'"
)
_ASSETS = {"swagger-ui.css": b"text/css", "swagger-ui-bundle.js": b"text/javascript"}


def routes(router: Router, describe: Callable[[], dict[str, Any]], *, at_root: bool) -> None:
    described = cache(describe)

    async def specification(request: Request) -> Response:
        document = await to_thread.run_sync(described)
        return json_response(document | {"servers": [{"url": root_path(request) or "/"}]})

    router.add_get("/openapi.json", specification)
    router.add_get("/docs/{name}", _asset)
    for path in ["/docs", "/"] if at_root else ["/docs"]:
        router.add_get(path, _page)


async def _page(request: Request) -> Response:
    """Its links are relative, so that it works under any prefix."""
    page = _PAGE.format(up="../" if request.scope["path"].endswith("/docs/") else "").encode()
    content = Content(b"text/html; charset=utf-8", page)
    return Response(200, [(b"content-security-policy", _POLICY)], content)


async def _asset(request: Request) -> Response:
    name = (request.route_values or {})["name"]
    if name == "start.js":
        return Response(200, None, Content(b"text/javascript", _START))
    if name not in _ASSETS:
        raise NotFoundError("No such file.")
    content = Content(_ASSETS[name] + b"; charset=utf-8", await to_thread.run_sync(_read, name))
    return Response(200, [(b"cache-control", b"max-age=3600")], content)


def _read(name: str) -> bytes:
    located = distribution("swagger-ui-py").locate_file(f"swagger_ui/static/{name}")
    return Path(str(located)).read_bytes()
