"""Serves the chat page, its files and its widget. The page itself is a client of the REST API."""

from blacksheep import Request, Response, Router

from holodeck import Runtime
from transports.http.web import files, widget

__all__ = ["routes"]


def routes(router: Router, served: dict[str, Runtime]) -> None:
    """Add the page at `/`, its files under `/assets/`, and the widget. None needs a key."""
    router.add_get("/", _page)
    router.add_get("/console", _console)
    router.add_get("/assets/{path:name}", _asset)
    widget.routes(router, served)


async def _page(request: Request) -> Response:
    return await files.serve(request, "index.html")


async def _console(request: Request) -> Response:
    if request.path.endswith("/"):  # Its links are relative, and would lead nowhere from there.
        query = b"?" + query if (query := request.scope["query_string"]) else b""
        return Response(308, [(b"location", b"../console" + query)])
    return await files.serve(request, "console.html")


async def _asset(request: Request) -> Response:
    return await files.serve(request, f"assets/{(request.route_values or {})['name']}")
