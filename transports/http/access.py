"""Who may call: API keys and their owners, browser origins, and the guard of a keyless server."""

import hashlib
import ipaddress
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from blacksheep import Request, Response

from holodeck import ConfigError
from holodeck.hosting import MAX_ID_LENGTH
from transports.http.problems import ForbiddenError, UnauthorizedError

KEYS_VARIABLE = "HOLODECK_API_KEYS"
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[!-~]+")
_EXPOSED = b"location, preference-applied, retry-after, x-should-retry"
_PORT = re.compile(r":\d*$")


def api_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """The owner of each key. No message quotes an entry, since any part of it may be a key."""
    listed = environment.get(KEYS_VARIABLE, "")
    entries = [entry for entry in re.split(r"[,\n]", listed) if entry.strip()]
    if listed and not entries:
        raise ConfigError(f"{KEYS_VARIABLE} is set but holds no key. Write OWNER:KEY, or unset it.")
    owners: dict[str, str] = {}
    for number, entry in enumerate(entries, 1):
        owner, _, key = (part.strip() for part in entry.partition(":"))
        named = 0 < len(owner) <= MAX_ID_LENGTH and owner.isprintable()
        if not (named and re.fullmatch(r"[!-~]+", key)):
            raise ConfigError(
                f"Entry {number} of {KEYS_VARIABLE} is not OWNER:KEY. Separate entries with "
                "commas, and write each key in ASCII without spaces."
            )
        if owners.setdefault(key, owner) != owner:
            raise ConfigError(f"Entry {number} of {KEYS_VARIABLE} repeats another owner's key.")
    return owners


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    host = host.lower().strip("[]").removesuffix(".").removeprefix("::ffff:")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class Access:
    """Tells whose a request is, and which web pages may send one."""

    def __init__(self, keys: Mapping[str, str], origins: Iterable[str], *, any_host: bool) -> None:
        # Looking up a digest takes a time that tells nothing of the keys.
        self._owners = {_digest(key.encode()): owner for key, owner in keys.items()}
        self._origins = {_origin(origin) for origin in origins}
        self._any_host = any_host

    def owner(self, request: Request) -> str:
        if not self._owners:
            return "default"
        scheme, _, key = (request.get_first_header(b"authorization") or b"").partition(b" ")
        if scheme.lower() == b"bearer" and (owner := self._owners.get(_digest(key.strip()))):
            return owner
        raise UnauthorizedError("Send a valid API key, as `Authorization: Bearer KEY`.")

    def guard(self, request: Request) -> None:
        """Without keys, refuse what a foreign page can make a browser send, by DNS or directly."""
        if self._owners:
            return
        host = (request.get_first_header(b"host") or b"localhost").lower()
        address = (request.scope.get("server") or ("",))[0]
        foreign = not is_loopback(_PORT.sub("", host.decode("latin-1")))
        if foreign and not self._any_host and is_loopback(address):
            raise ForbiddenError(
                "Without API keys, this server answers only to a loopback name such as localhost. "
                f"Set {KEYS_VARIABLE} to serve it under another."
            )
        origin = request.get_first_header(b"origin")
        if origin and not self._lists(origin) and origin.lower().partition(b"://")[2] != host:
            raise _unlisted()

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
                (b"access-control-allow-methods", b"GET, POST, DELETE"),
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

    def _lists(self, origin: bytes) -> bool:
        return origin.lower() in self._origins or b"*" in self._origins


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _origin(given: str) -> bytes:
    origin = given.strip().lower().rstrip("/")
    if not _ORIGIN.fullmatch(origin) or origin.count("/") > 2:
        raise ConfigError(f"{given!r} is not an origin. Write one as https://app.example.com.")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin).encode()


def _unlisted() -> ForbiddenError:
    return ForbiddenError("This page's origin is not listed. Add it to --cors-origins.")
