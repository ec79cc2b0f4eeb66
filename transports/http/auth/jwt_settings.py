"""Reads from the environment whose JWTs the server takes, and which of their claims count."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from holodeck import ConfigError
from transports.http.auth.access import is_loopback

ISSUER_VARIABLE = "HOLODECK_JWT_ISSUER"
AUDIENCE_VARIABLE = "HOLODECK_JWT_AUDIENCE"
_VARIABLES = (
    ISSUER_VARIABLE,
    AUDIENCE_VARIABLE,
    "HOLODECK_JWT_OWNER_CLAIM",
    "HOLODECK_JWT_ROLES_CLAIM",
)


class JwtSettings(NamedTuple):
    """What a token must say, and the names of the claims that hold its owner and roles."""

    issuer: str
    audience: str
    owner_claim: str
    roles_claim: str


def jwt_settings(environment: Mapping[str, str]) -> JwtSettings | None:
    """None if nothing is set. Half a setting is an error, or the server could be left open."""
    given = [
        name for name, value in environment.items() if name.startswith("HOLODECK_JWT_") and value
    ]
    if not given:
        return None
    if unknown := [name for name in given if name not in _VARIABLES]:
        raise ConfigError(f"{unknown[0]} is not a setting. These are: {', '.join(_VARIABLES)}.")
    issuer, audience, owner, roles = (environment.get(name, "").strip() for name in _VARIABLES)
    if not (issuer and audience):
        missing = AUDIENCE_VARIABLE if issuer else ISSUER_VARIABLE
        raise ConfigError(f"To take JWTs, set {missing} too, or else unset {given[0]}.")
    if not is_secure_url(issuer) or "/.well-known/" in issuer:
        raise ConfigError(
            f"{ISSUER_VARIABLE} must be the `iss` of the provider's tokens, such as "
            "https://login.example.com/realms/shop. Only a loopback host may use http."
        )
    return JwtSettings(issuer, audience, owner or "sub", roles or "roles")


def is_secure_url(url: str) -> bool:
    """Whether nobody on the network could swap the keys that come from this address."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if not parts.hostname or "@" in parts.netloc:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
