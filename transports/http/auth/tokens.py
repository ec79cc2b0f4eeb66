"""Checks a JWT, and turns its claims into a caller. No message quotes any part of a token."""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import jwt

from holodeck import Caller
from holodeck.hosting import claim_at, is_visitor
from transports.http.auth.issuer import ALGORITHMS, Issuer, SigningKey, without_scheme
from transports.http.auth.jwt_settings import ANY_TENANT, JwtSettings
from transports.http.problems import UnauthorizedError
from transports.roles import is_name

CLOCK_SKEW = 10
"""Seconds by which the issuer's clock may be ahead. A token's expiry gets no such grace."""
_ISSUED_BY_PROVIDER = ("sub", "oid")
"""The claims that name a user, and that no tenant's administrator can choose."""
_FAULTS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is for another audience",
    jwt.InvalidIssuerError: "is from another issuer",
    jwt.InvalidSignatureError: "was not signed by the issuer",
    jwt.MissingRequiredClaimError: "lacks one of the claims exp, iss and aud",
    jwt.InvalidAlgorithmError: "is not signed with RSA, ECDSA or EdDSA",
}


class Tokens:
    """Takes one issuer's JWTs, unless their owner is one of `reserved_owners`."""

    def __init__(self, settings: JwtSettings, reserved_owners: Collection[str]) -> None:
        self._settings = settings
        self._reserved_owners = reserved_owners
        self._issuer = Issuer(settings)

    async def caller(self, token: str) -> Caller:
        try:
            claims, key = await self._verified(token)
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise _refused(_FAULTS.get(type(error), "is not a valid API key or JWT")) from None
        tenant, tenants = str(claims.get("tid", "")), self._settings.tenants
        if tenants and tenant.lower() not in tenants:
            raise _refused("is from a tenant that this server does not list")
        owner = self._owner(claims, tenant if key.is_multi_tenant else None)
        # Anybody can make a tenant, and give its users whatever roles they like.
        has_roles = bool(tenants) or not key.is_multi_tenant
        roles = _roles(claim_at(claims, self._settings.roles_claim)) if has_roles else ()
        return Caller(owner, roles, claims, token)

    async def _verified(self, token: str) -> tuple[dict[str, Any], SigningKey]:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in ALGORITHMS:
            raise jwt.InvalidAlgorithmError
        for key in await self._issuer.keys(header.get("kid")):
            if key.jwk.algorithm_name == header["alg"]:
                with suppress(jwt.InvalidSignatureError):
                    return self._decoded(token, key), key
        raise jwt.InvalidSignatureError

    def _decoded(self, token: str, key: SigningKey) -> dict[str, Any]:
        options: jwt.types.Options = {"require": ["exp", "iss"], "verify_aud": False}
        claims = jwt.decode(token, key.jwk, ALGORITHMS, options=options, leeway=CLOCK_SKEW)
        if claims["exp"] <= time.time():
            raise jwt.ExpiredSignatureError
        issuer = key.issuer.replace(ANY_TENANT, str(claims.get("tid")))
        if claims["iss"] not in (issuer, without_scheme(issuer)):
            raise jwt.InvalidIssuerError
        # Cognito's access tokens have no audience, and name the app that asked for them.
        if (named := claims.get("aud", claims.get("client_id"))) is None:
            raise jwt.MissingRequiredClaimError("aud")
        audiences = named if isinstance(named, list) else [named]
        if not any(audience in audiences for audience in self._settings.audiences):
            raise jwt.InvalidAudienceError
        return claims

    def _owner(self, claims: dict[str, Any], tenant: str | None) -> str:
        name = self._settings.owner_claim
        found = claim_at(claims, name)
        owner = f"{tenant}/{found}" if tenant and name not in _ISSUED_BY_PROVIDER else str(found)
        if not ((type(found) is int or is_name(found)) and is_name(owner)):
            raise _refused(f"names no owner in its claim {name}")
        if owner in self._reserved_owners or is_visitor(owner):
            raise _refused("names an owner that this server keeps for itself or an API key")
        if name == "email" and claims.get("email_verified") in (False, "false"):
            raise _refused("names an email address that is not verified")
        return owner


def _roles(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = re.split(r"[\s,]+", value)
    return tuple(filter(is_name, value)) if isinstance(value, list) else ()


def _refused(fault: str) -> UnauthorizedError:
    return UnauthorizedError(f"The bearer token {fault}.")
