"""Reads from the environment whose JWTs the server takes, and which of their claims count."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from holodeck import ConfigError
from transports.http.auth.access import is_loopback

ISSUER_VARIABLE = "HOLODECK_JWT_ISSUER"
AUDIENCE_VARIABLE = "HOLODECK_JWT_AUDIENCE"
DISCOVERY_VARIABLE = "HOLODECK_JWT_DISCOVERY_URL"
TENANTS_VARIABLE = "HOLODECK_JWT_TENANTS"
_VARIABLES = (
    ISSUER_VARIABLE,
    AUDIENCE_VARIABLE,
    DISCOVERY_VARIABLE,
    TENANTS_VARIABLE,
    "HOLODECK_JWT_OWNER_CLAIM",
    "HOLODECK_JWT_ROLES_CLAIM",
)
ANY_TENANT = "{tenantid}"
"""What Entra ID puts in an issuer that stands for all of its tenants."""


class JwtSettings(NamedTuple):
    """What a token must say, and the names of the claims that hold its owner and roles."""

    issuer: str
    audiences: list[str]
    discovery_url: str
    tenants: list[str]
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
    values = (environment.get(name, "").strip() for name in _VARIABLES)
    issuer, audiences, discovery_url, tenants, owner, roles = values
    if not (issuer and _listed(audiences)):
        missing = AUDIENCE_VARIABLE if issuer else ISSUER_VARIABLE
        raise ConfigError(f"To take JWTs, set {missing} too, or else unset {given[0]}.")
    if "/.well-known/" in issuer or not (discovery_url or is_secure_url(issuer)):
        raise ConfigError(
            f"{ISSUER_VARIABLE} must be the `iss` of the provider's tokens, such as "
            "https://login.example.com/realms/shop. Only a loopback host may use http. "
            f"The address of the provider's OpenID document goes in {DISCOVERY_VARIABLE}."
        )
    if discovery_url and not is_secure_url(discovery_url):
        raise ConfigError(f"{DISCOVERY_VARIABLE} must be an https URL, or http on loopback.")
    base = issuer.replace(ANY_TENANT, "common").rstrip("/")
    return JwtSettings(
        issuer,
        _listed(audiences),
        discovery_url or f"{base}/.well-known/openid-configuration",
        _listed(tenants.lower()),
        owner or "sub",
        roles or "roles",
    )


def _listed(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]


def is_secure_url(url: str) -> bool:
    """Whether nobody on the network could swap the keys that come from this address."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if not parts.hostname or "@" in parts.netloc:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
