"""Serves the chat page and its files. The page itself is a client of the REST API."""

import hashlib
from functools import cache
from pathlib import Path

from anyio import to_thread
from blacksheep import Content, Request, Response, Router

from holodeck import NotFoundError

__all__ = ["routes"]

_FOLDER = Path(__file__).parent
# Not `mimetypes`, which on Windows may call a script plain text.
_TYPES = {
    ".html": b"text/html; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".js": b"text/javascript; charset=utf-8",
    ".svg": b"image/svg+xml",
    ".woff2": b"font/woff2",
}
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self'; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'; trusted-types dompurify"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    # A link in a reply must not make the browser look its host up.
    (b"x-dns-prefetch-control", b"off"),
    (b"referrer-policy", b"same-origin"),
    # Checked on each load, so that an upgrade never mixes old modules with new ones.
    (b"cache-control", b"no-cache"),
]


def routes(router: Router) -> None:
    """Add the page at `/` and its files under `/assets/`. Neither needs a key."""
    router.add_get("/", _page)
    router.add_get("/assets/{path:name}", _asset)


async def _page(request: Request) -> Response:
    return await _file(request, "index.html")


async def _asset(request: Request) -> Response:
    return await _file(request, f"assets/{(request.route_values or {})['name']}")


async def _file(request: Request, name: str) -> Response:
    if not (found := (await to_thread.run_sync(_files)).get(name)):
        raise NotFoundError("No such file.")
    tag, kind, body = found
    headers = [*_HEADERS, (b"etag", tag)]
    if tag in (request.get_first_header(b"if-none-match") or b""):
        return Response(304, headers)
    return Response(200, headers, Content(kind, body))


@cache
def _files() -> dict[str, tuple[bytes, bytes, bytes]]:
    """Each file's entity tag, type and content. A request picks a key here, and never a path."""
    files = {}
    for path in _FOLDER.rglob("*"):
        if kind := _TYPES.get(path.suffix):
            body = path.read_bytes()
            tag = f'"{hashlib.sha256(body).hexdigest()[:20]}"'.encode()
            files[path.relative_to(_FOLDER).as_posix()] = (tag, kind, body)
    return files
