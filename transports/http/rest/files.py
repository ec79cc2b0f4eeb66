"""The REST route that serves a file. Users and models have made it, so no browser may run it."""

import re
from urllib.parse import quote

from blacksheep import Content, Response

from holodeck import ForbiddenError
from transports.http.operations import Exchange, Operation

_SHOWN = ("image/png", "image/jpeg", "image/gif", "image/webp")
_INERT = re.compile(
    r"text/(plain|csv|markdown|tab-separated-values|calendar)|(audio|video)/[\w.-]+"
    r"|application/(pdf|json|zip|vnd\.(openxmlformats-officedocument|oasis|ms-excel)[\w.-]*)"
)
"""Any other type, such as HTML, SVG or a script, is served as plain bytes."""
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'none'; sandbox"),
]


async def read_file(exchange: Exchange) -> Response:
    """Download one of the caller's files: an upload, or one that a reply has given."""
    if "files" not in exchange.shown:
        raise ForbiddenError("This agent does not show files.")
    return await download(exchange, exchange.caller.owner)


async def download(exchange: Exchange, owner: str) -> Response:
    file = await exchange.runtime.file(exchange.path("file_id"), owner=owner)
    kind = file.mime_type or ""
    how = "inline" if kind in _SHOWN else "attachment"
    if not (kind in _SHOWN or _INERT.fullmatch(kind)):
        kind = "application/octet-stream"
    name = file.name.rpartition("/")[2]
    plain = re.sub(r"[^\w .()-]", "_", name, flags=re.ASCII)
    disposition = f"{how}; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
    headers = [*_HEADERS, (b"content-disposition", disposition.encode())]
    return Response(200, headers, Content(kind.encode(), file.data))


DOWNLOAD = Operation(
    "GET", "/files/{file_id}", read_file, replies={200: bytes}, errors=(404, 422, 503)
)
