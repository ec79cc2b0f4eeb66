"""Gives anonymous browsers their identities, and checks them, alike on every server of a store.

A token is `visitor.SECRET.EXPIRY.SIGNATURE`. Its owner's name is a hash of the secret, which only
the browser has. So whoever reads the signing key in the store can pass for no existing visitor.
"""

import asyncio
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from holodeck.messages.callers import VISITOR_PREFIX
from holodeck.messages.errors import RateLimitedError
from holodeck.runtime import Runtime
from holodeck.store import Batch, ConflictError, Key

LIFETIME_DAYS = 30
MOST_FROM_ONE_ADDRESS, MOST_FROM_ALL = 20, 90
"""New identities in any minute."""
_DAY, _MINUTE = 86_400, 60
_TOKEN = re.compile(r"visitor\.([0-9a-f]{32})\.([0-9]{1,12})\.([0-9a-f]{64})")


class Pass(NamedTuple):
    token: str
    owner: str
    expires_at: float


class Visitors:
    """Those of one agent. No other agent takes their tokens."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._signing_key = b""
        self._counting = asyncio.Lock()

    async def owner_of(self, token: str) -> str | None:
        """None unless the token is this agent's, and has not expired."""
        secret = await self._secret_in(token)
        return secret and _owner(secret)

    async def admit(self, address: str, held: str = "") -> Pass:
        """A new identity, or else a longer life for the one whose token the browser has `held`."""
        if not (secret := await self._secret_in(held)):
            await self._count((await self._signed(address))[:16])
            secret = secrets.token_hex(16)
        # It ends at a midnight, so that a browser's tabs all get the same token on one day.
        expiry = (int(time.time()) // _DAY + 1 + LIFETIME_DAYS) * _DAY
        signature = await self._signed(f"{secret}.{expiry}")
        return Pass(f"visitor.{secret}.{expiry}.{signature}", _owner(secret), expiry)

    async def _secret_in(self, token: str) -> str | None:
        if not (self._runtime.agent.web.visitors and (parts := _TOKEN.fullmatch(token))):
            return None
        secret, expiry, signature = parts.groups()
        is_signed = hmac.compare_digest(signature, await self._signed(f"{secret}.{expiry}"))
        return secret if is_signed and time.time() < int(expiry) else None

    async def _signed(self, text: str) -> str:
        if not self._signing_key:
            self._signing_key = await self._change("key", lambda key: key or _new_key())
        return hmac.new(self._signing_key, text.encode(), hashlib.sha256).hexdigest()

    async def _count(self, source: str) -> None:
        def counted(stored: bytes) -> bytes:
            now, earlier = time.time(), []
            with suppress(msgspec.DecodeError):
                earlier = msgspec.json.decode(stored, type=list[tuple[float, str]])
            recent = [(at, each) for at, each in earlier if at > now - _MINUTE]
            own = [at for at, each in recent if each == source]
            if len(own) >= MOST_FROM_ONE_ADDRESS or len(recent) >= MOST_FROM_ALL:
                first = own[0] if len(own) >= MOST_FROM_ONE_ADDRESS else recent[0][0]
                reason = "Too many visitors have come just now."
                raise RateLimitedError(reason, retry_after=first + _MINUTE - now)
            return msgspec.json.encode([*recent, (now, source)])

        async with self._counting:
            await self._change("arrivals", counted)

    async def _change(self, name: str, change: Callable[[bytes], bytes]) -> bytes:
        """Update one of the registers that all servers share, and give what it then holds."""
        store = self._runtime._store
        key = Key(self._runtime.agent.name, "ledger", f"visitors-{name}", "spend")
        while True:
            stored = await store.latest(key)
            if (new := change(old := b"".join(stored.bodies))) == old:
                return old
            with suppress(ConflictError):
                await store.append(key, stored.seq, Batch(new, "", time.time(), replaces=True))
                return new


def _owner(secret: str) -> str:
    return VISITOR_PREFIX + hashlib.sha256(secret.encode()).hexdigest()[:24]


def _new_key() -> bytes:
    return msgspec.json.encode(secrets.token_hex())  # A batch is JSON.
