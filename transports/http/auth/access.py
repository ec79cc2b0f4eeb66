"""Which hosts and web pages may call: CORS, and the guard against requests that a page forges."""

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache

from blacksheep import Request, Response

from holodeck import ConfigError, ForbiddenError

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[!-~]+")
_EXPOSED = b"location, mcp-session-id, preference-applied, retry-after, x-should-retry"
_PORT = re.compile(r":\d*$")


class Access:
    """Tells which web pages may send a request, and read its response."""

    def __init__(
        self, origins: Iterable[str], *, signs_in: bool, may_rest_on_cookies: bool, any_host: bool
    ) -> None:
        self._signs_in = signs_in
        self._may_rest_on_cookies = may_rest_on_cookies
        self._origins = {_origin(origin) for origin in origins}
        self._any_host = any_host

    def guard(self, request: Request) -> None:
        """Refuse what a foreign page can make a browser send. It cannot add an API key."""
        if not self._signs_in:
            self._check_host(request)
            self._check_origin(request)
        elif self._may_rest_on_cookies and not _is_own_page_behind_proxy(request):
            self._check_origin(request)

    def preflight(self, request: Request) -> Response | None:
        """The answer to a browser that asks what it may send, if this is one."""
        origin = request.get_first_header(b"origin")
        if not (origin and request.get_first_header(b"access-control-request-method")):
            return None
        if not self._lists(origin):
            raise _unlisted()
        asked = request.get_first_header(b"access-control-request-headers") or b"content-type"
        return Response(
            204,
            [
                (b"access-control-allow-methods", b"GET, POST, PUT, PATCH, DELETE"),
                (b"access-control-allow-headers", asked),
                (b"access-control-max-age", b"600"),
            ],
        )

    def share(self, request: Request, response: Response) -> None:
        """Let a page of a listed origin read the response."""
        if (origin := request.get_first_header(b"origin")) and self._lists(origin):
            response.add_header(b"access-control-allow-origin", origin)
            response.add_header(b"access-control-expose-headers", _EXPOSED)
            response.add_header(b"vary", b"origin")

    def _check_host(self, request: Request) -> None:
        """A foreign page can point its own name at loopback."""
        address = (request.scope.get("server") or ("",))[0]
        foreign = not is_loopback(_PORT.sub("", _host(request).decode("latin-1")))
        if foreign and not self._any_host and is_loopback(address):
            raise ForbiddenError(
                "Without API keys, this server answers only to a loopback name such as localhost. "
                "Set HOLODECK_API_KEYS to serve it under another."
            )

    def _check_origin(self, request: Request) -> None:
        origin = request.get_first_header(b"origin")
        if origin and not self._lists(origin) and _origin_host(request) != _host(request):
            raise _unlisted()

    def _lists(self, origin: bytes) -> bool:
        return origin.lower() in self._origins or b"*" in self._origins


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    host = host.lower().strip("[]").removesuffix(".").removeprefix("::ffff:")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def is_relayed(request: Request) -> bool:
    """Whether a proxy or a tunnel says that it passes on the request of somebody else."""
    return any(map(request.get_first_header, (b"forwarded", b"x-forwarded-for", b"x-real-ip")))


def _host(request: Request) -> bytes:
    return (request.get_first_header(b"host") or b"localhost").lower()


def _origin_host(request: Request) -> bytes:
    return (request.get_first_header(b"origin") or b"").lower().partition(b"://")[2]


def _is_own_page_behind_proxy(request: Request) -> bool:
    """A proxy may rewrite `Host`. A foreign page can set neither of these headers."""
    if site := request.get_first_header(b"sec-fetch-site"):
        return site == b"same-origin"
    forwarded = request.get_first_header(b"x-forwarded-host")
    return bool(forwarded and forwarded.lower() == _origin_host(request))


def _origin(given: str) -> bytes:
    origin = given.strip().lower().rstrip("/")
    if not _ORIGIN.fullmatch(origin) or origin.count("/") > 2:
        raise ConfigError(f"{given!r} is not an origin. Write one as https://app.example.com.")
    if "*" in origin[1:]:
        raise ConfigError(f"{given!r} would match no page: only `*` alone is a wildcard.")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin).encode()


def _unlisted() -> ForbiddenError:
    return ForbiddenError(
        "This page's origin is not listed. Add it to --cors-origins, or in Python to cors_origins."
    )
