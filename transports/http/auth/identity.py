"""Tells who sent a request: by the embedding app's function, or else by its bearer token."""

import hashlib
import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from anyio import to_thread
from blacksheep import Request
from msgspec.structs import replace

from holodeck import Agent, Caller, ConfigError, Runtime
from holodeck.hosting import Visitors
from transports.http.auth.jwt_settings import jwt_settings
from transports.http.problems import UnauthorizedError
from transports.http.streams import Message
from transports.roles import ROLES_VARIABLE, is_name, listed_roles, pairs

Authenticate = Callable[[Message], Caller | Awaitable[Caller | None] | None]
KEYLESS = Caller("default")
KEYS_VARIABLE = "HOLODECK_API_KEYS"

logger = logging.getLogger(__name__)


class Identity:
    """The ways in that one server has. With none, everybody is the owner `default`."""

    def __init__(self, served: Mapping[str, Runtime], authenticate: Authenticate | None) -> None:
        environment = sign_in_settings([runtime.agent for runtime in served.values()])
        if authenticate is not None and not callable(authenticate):
            raise ConfigError("authenticate must be a function that takes the ASGI scope.")
        self._authenticate = authenticate
        # Looking up a digest takes a time that tells nothing of the keys.
        self._holders = {_digest(key): caller for key, caller in _key_holders(environment).items()}
        self._from_jwt: Callable[[str], Awaitable[Caller]] | None = None
        if settings := jwt_settings(environment):
            from transports.http.auth.tokens import Tokens  # Its cryptography is slow to load.

            reserved = {caller.owner for caller in (KEYLESS, *self._holders.values())}
            self._from_jwt = Tokens(settings, reserved).caller
        self.may_rest_on_cookies = authenticate is not None or settings is not None
        """Whether a login cookie may be all that a browser needs, as behind a proxy."""
        self._is_required = bool(self._holders) or self.may_rest_on_cookies
        self._served = served
        self.visitors = {name: Visitors(runtime) for name, runtime in served.items()}

    @property
    def is_required(self) -> bool:
        """A reload that lets visitors in closes a keyless server, and no reload opens it again."""
        if not self._is_required:
            self._is_required = any(each.agent.web.visitors for each in self._served.values())
        return self._is_required

    async def visitor(self, request: Request) -> tuple[Caller, Runtime] | None:
        """The visitor whose token the request has, with the one agent that they may reach."""
        if (token := bearer(request)).startswith("visitor."):
            for name, visitors in self.visitors.items():
                if owner := await visitors.owner_of(token):
                    return Caller(owner), self._served[name]
        return None

    async def caller(self, request: Request) -> Caller:
        if self._authenticate is not None:
            return await self._ask(self._authenticate, request)
        if not self.is_required:
            return KEYLESS
        if holder := self._holders.get(_digest(token := bearer(request))):
            return holder
        if self._from_jwt and token:
            return await self._from_jwt(token)
        wanted = "API key" if self._holders and not self._from_jwt else "token"
        raise UnauthorizedError(f"Send a valid {wanted}, as `Authorization: Bearer KEY`.")

    async def _ask(self, authenticate: Authenticate, request: Request) -> Caller:
        scope: Message = request.scope  # type: ignore[assignment]
        ask = partial(authenticate, scope)
        # A plain function may wait for a database, which the loop must not.
        found = (
            ask() if inspect.iscoroutinefunction(authenticate) else await to_thread.run_sync(ask)
        )
        if inspect.isawaitable(found):
            found = await found
        if found is None:
            raise UnauthorizedError("Sign in first.")
        caller = _well_formed(found)
        is_our_key = caller.token and _digest(caller.token) in self._holders
        return replace(caller, token=None) if is_our_key else caller


def sign_in_settings(agents: Sequence[Agent]) -> dict[str, str]:
    """The keys, roles and JWT settings, which guard every agent whichever of them sets them."""
    settings: dict[str, str] = {}
    for agent in agents:
        for name, value in agent.environment.items():
            is_ours = name in (KEYS_VARIABLE, ROLES_VARIABLE) or name.startswith("HOLODECK_JWT_")
            if is_ours and settings.setdefault(name, value) != value:
                raise ConfigError(
                    f"{name} has another value for {agent.name!r} than for an agent before it. "
                    "One server has one set of keys and roles, so set it in one place."
                )
    return settings


def api_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """The owner of each key. No message quotes an entry, since any part of it may be a key."""
    listed = environment.get(KEYS_VARIABLE, "")
    entries = pairs(listed)
    if listed and not entries:
        raise ConfigError(f"{KEYS_VARIABLE} is set but holds no key. Write OWNER:KEY, or unset it.")
    owners: dict[str, str] = {}
    for number, (owner, key) in enumerate(entries, 1):
        if not (is_name(owner) and re.fullmatch(r"[!-~]+", key)):
            raise ConfigError(
                f"Entry {number} of {KEYS_VARIABLE} is not OWNER:KEY. Separate entries with "
                "commas, and write each key in ASCII without spaces."
            )
        if owners.setdefault(key, owner) != owner:
            raise ConfigError(f"Entry {number} of {KEYS_VARIABLE} repeats another owner's key.")
    return owners


def _key_holders(environment: Mapping[str, str]) -> dict[str, Caller]:
    """The caller that each key stands for. None has a token: our keys go to no tool."""
    owners = api_keys(environment)
    roles = listed_roles(environment)
    for number, owner in enumerate(roles, 1):
        if owner not in owners.values():
            logger.warning(
                "Owner %d of %s has no API key, so their roles have no effect.",
                number,
                ROLES_VARIABLE,
            )
    return {key: Caller(owner, tuple(roles.get(owner, ()))) for key, owner in owners.items()}


def _well_formed(found: object) -> Caller:
    """A fault here is the embedding app's, so it goes to the log and the client gets a 500."""
    if not isinstance(found, Caller):
        raise TypeError(f"authenticate must return a Caller or None, not {type(found).__name__}.")
    is_list = isinstance(found.roles, list | tuple | set | frozenset)
    for holds, rule in [
        (is_name(found.owner), "owner must be a short, printable str"),
        (is_list and all(map(is_name, found.roles)), "roles must be a list of names"),
        (isinstance(found.claims, Mapping), "claims must be a mapping"),
        (isinstance(found.token, str | None), "token must be a str or None"),
    ]:
        if not holds:
            raise TypeError(f"In the Caller that authenticate returned, {rule}.")
    return replace(found, roles=tuple(found.roles))


def bearer(request: Request) -> str:
    scheme, _, token = (request.get_first_header(b"authorization") or b"").partition(b" ")
    return token.strip().decode("latin-1") if scheme.lower() == b"bearer" else ""


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
