"""The page's files, and the headers with which each is served."""

import hashlib
from functools import cache
from pathlib import Path, PurePath

from anyio import to_thread
from blacksheep import Content, Request, Response

from holodeck import NotFoundError

_FOLDER = Path(__file__).parent
# Not `mimetypes`, which on Windows may call a script plain text.
_TYPES = {
    ".html": b"text/html; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".js": b"text/javascript; charset=utf-8",
    ".svg": b"image/svg+xml",
    ".woff2": b"font/woff2",
}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; "
    "img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types dompurify"
)
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    # A link in a reply must not make the browser look its host up.
    (b"x-dns-prefetch-control", b"off"),
    (b"referrer-policy", b"same-origin"),
    # Checked on each load, so that an upgrade never mixes old modules with new ones.
    (b"cache-control", b"no-cache"),
]


async def serve(request: Request, name: str) -> Response:
    if (body := (await to_thread.run_sync(_files)).get(name)) is None:
        raise NotFoundError("No such file.")
    return response(request, PurePath(name).suffix, body)


async def text(name: str) -> str:
    return (await to_thread.run_sync(_files))[name].decode()


def response(request: Request, suffix: str, body: bytes, policy: str = POLICY) -> Response:
    tag = f'"{hashlib.sha256(body).hexdigest()[:20]}"'.encode()
    headers = [*_HEADERS, (b"content-security-policy", policy.encode()), (b"etag", tag)]
    if tag in (request.get_first_header(b"if-none-match") or b""):
        return Response(304, headers)
    return Response(200, headers, Content(_TYPES[suffix], body))


@cache
def _files() -> dict[str, bytes]:
    """A request picks a key here, and never a path."""
    paths = (path for path in _FOLDER.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in paths}
