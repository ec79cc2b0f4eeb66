"""Finds an OpenID provider's signing keys, and keeps them fresh without making requests queue."""

import asyncio
import logging
import math
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import httpx
import jwt
import msgspec
from anyio import to_thread
from msgspec import Struct

from transports.http.auth.jwt_settings import (
    ANY_TENANT,
    ISSUER_VARIABLE,
    JwtSettings,
    is_secure_url,
)
from transports.http.problems import IssuerUnavailableError

KEY_LIFETIME = 300.0
REFETCH_PAUSE = 5.0
"""Seconds without a fetch, after one that failed or did not bring the key that was wanted."""
FETCH_TIMEOUT = 10.0
_REFRESH_PATIENCE = 1.0
_MAX_DOCUMENT_BYTES = 1 << 20
_ALGORITHMS_BY_KEY = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA",),
    "Ed448": ("EdDSA",),
}
ALGORITHMS = sorted({name for names in _ALGORITHMS_BY_KEY.values() for name in names})

T = TypeVar("T")
logger = logging.getLogger(__name__)


class _Discovery(Struct):
    issuer: str
    jwks_uri: str
    access_token_issuer: str = ""
    """AD FS gives its access tokens another issuer than its ID tokens."""


class _KeySet(Struct):
    keys: list[dict[str, Any]]


class SigningKey(NamedTuple):
    jwk: jwt.PyJWK
    issuer: str
    """The `iss` of the tokens that it may sign, in which `ANY_TENANT` stands for their `tid`."""
    is_multi_tenant: bool
    """Whether the provider's keys sign for organisations that the operator does not know."""


class Issuer:
    """One provider's public keys. Requests share one fetch, and known keys outlast an outage."""

    def __init__(self, settings: JwtSettings) -> None:
        self._settings = settings
        self._keys: list[SigningKey] = []
        self._stale_at = self._paused_until = -math.inf
        self._is_down = False
        self._fetching: asyncio.Task[None] | None = None

    async def keys(self, key_id: str | None) -> list[SigningKey]:
        """Those with this id, once for each algorithm, or all for a token that names none."""
        now = time.monotonic()
        if self._named(key_id):
            if now >= max(self._stale_at, self._paused_until):
                patience = 0 if self._is_down else _REFRESH_PATIENCE
                await asyncio.wait([self._fetch()], timeout=patience)
        elif now >= self._paused_until:
            await asyncio.shield(self._fetch())
            if not self._named(key_id):
                self._paused_until = time.monotonic() + REFETCH_PAUSE
        if not (found := self._named(key_id)) and self._is_down:
            raise IssuerUnavailableError(
                "The token cannot be checked now, since its issuer's keys cannot be fetched.",
                retry_after=REFETCH_PAUSE,
            )
        return found

    def _named(self, key_id: str | None) -> list[SigningKey]:
        return [key for key in self._keys if key_id in (None, key.jwk.key_id)]

    def _fetch(self) -> asyncio.Task[None]:
        if not self._fetching or self._fetching.done():
            self._fetching = asyncio.create_task(self._refresh(), name="holodeck-issuer")
        return self._fetching

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(FETCH_TIMEOUT):
                self._keys = await self._download()
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            cause = str(error) or type(error).__name__
            logger.error("The keys of %s could not be fetched: %s", ISSUER_VARIABLE, cause)
            self._is_down, self._paused_until = True, time.monotonic() + REFETCH_PAUSE
        else:
            self._is_down, self._stale_at = False, time.monotonic() + KEY_LIFETIME
            if not self._keys:
                logger.error("%s publishes no RSA, ECDSA or EdDSA signing key.", ISSUER_VARIABLE)

    async def _download(self) -> list[SigningKey]:
        # Making a client reads the certificate authorities from disk.
        async with await to_thread.run_sync(lambda: httpx.AsyncClient(timeout=None)) as client:  # noqa: S113
            found = await _get(client, self._settings.discovery_url, _Discovery)
            issuer = _trusted_issuer(self._settings.issuer, found)
            if not is_secure_url(found.jwks_uri):
                raise ValueError(f"its jwks_uri, {found.jwks_uri!r}, is not an https URL.")
            published = await _get(client, found.jwks_uri, _KeySet)
        is_shared = ANY_TENANT in issuer
        return [
            # Among the keys that tenants share, some are for one tenant alone.
            SigningKey(key, str(each.get("issuer", issuer)) if is_shared else issuer, is_shared)
            for each in published.keys
            for key in _signing_keys(each)
        ]


def _trusted_issuer(wanted: str, found: _Discovery) -> str:
    """The issuer to ask of tokens, if the document is that of the one in the settings."""
    if wanted in (found.issuer.replace(ANY_TENANT, name) for name in ("common", "organizations")):
        return found.issuer
    pattern = re.escape(found.issuer).replace(re.escape(ANY_TENANT), "[^/]+")
    if re.fullmatch(pattern, wanted) or wanted == found.access_token_issuer:
        return wanted
    if wanted == without_scheme(found.issuer):
        return found.issuer
    raise ValueError(f"it calls itself {found.issuer!r}, not {wanted!r}.")


def without_scheme(issuer: str) -> str:
    """Google names itself so in some of its tokens."""
    return issuer.partition("://")[2] or issuer


async def _get(client: httpx.AsyncClient, url: str, kind: type[T]) -> T:
    body = bytearray()
    async with client.stream("GET", url) as response:
        if response.status_code != 200:
            raise ValueError(f"{url} answered {response.status_code}.")
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _MAX_DOCUMENT_BYTES:
                raise ValueError(f"{url} sent more than {_MAX_DOCUMENT_BYTES >> 20} MB.")
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise ValueError(f"{url} did not send what OpenID specifies: {error}") from None


def _signing_keys(published: dict[str, Any]) -> Iterator[jwt.PyJWK]:
    """Some providers name no `alg`. A key that is unreadable or has another use spoils no other."""
    kind = "RSA" if published.get("kty") == "RSA" else str(published.get("crv"))
    for algorithm in _ALGORITHMS_BY_KEY.get(kind, ()):
        if published.get("use", "sig") == "sig" and published.get("alg", algorithm) == algorithm:
            with suppress(jwt.PyJWTError, TypeError, ValueError):
                yield jwt.PyJWK(published, algorithm)
