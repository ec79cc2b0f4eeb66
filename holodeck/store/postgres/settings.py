"""Reads how to reach PostgreSQL from the store's URL, and keeps the password apart from it.

No error repeats any of the URL, since a mistyped one may hold a password anywhere.
"""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlencode

from holodeck.messages.errors import ConfigError

LISTEN_VARIABLE = "HOLODECK_POSTGRES_LISTEN"
OPTIONS = (
    *("schema", "pool_size", "host", "port", "user", "password", "passfile", "application_name"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl", "sslnegotiation"),
)
"""The first two are ours, and the others libpq's."""

_QUERY = re.compile(rf"\?(?=(?:{'|'.join(OPTIONS)})=)|\?(?=\w+=.*password=)")
_SERVER = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.%-]+)(?::([0-9]{1,5}))?")
_SCHEMA = re.compile(r"(?!pg_)[a-z_][a-z0-9_]{0,62}")


@dataclass(frozen=True, slots=True)
class Settings:
    name: str
    """What messages call the server."""
    schema: str
    pool_size: int
    dsn: str = field(repr=False)
    password: str | None = field(repr=False)


def read(url: str, environment: Mapping[str, str]) -> Settings:
    """A password may hold `@`, `/` and `?` as they are, since people paste it in that way."""
    rest, *queries = _QUERY.split(url.strip().partition("://")[2], maxsplit=1)
    login, _, rest = rest.rpartition("@")
    rest, _, query = rest.partition("?")
    hosts, _, database = rest.partition("/")
    options = {"application_name": "holodeck"} | _login(login) | _query(query, *queries)
    servers = hosts.split(",") if hosts else []
    if not all(map(_is_server, servers)):
        raise ConfigError(
            "The PostgreSQL URL cannot be read. Write it as "
            "postgresql://[USER[:PASSWORD]@]HOST[:PORT][/DATABASE][?OPTION=VALUE&...]."
        )
    schema, pool_size = options.pop("schema", "holodeck"), options.pop("pool_size", "4")
    if not _SCHEMA.fullmatch(schema):
        raise ConfigError(
            "The PostgreSQL store's `schema` must be a name of up to 63 small letters, digits "
            "and underscores."
        )
    if not re.fullmatch(r"[1-9][0-9]?", pool_size):
        raise ConfigError("The PostgreSQL store's `pool_size` must be from 1 to 99.")
    if options.get("sslrootcert") == "system":  # libpq's word, which asyncpg takes for a file.
        options["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
        options["sslmode"] = "verify-full"
    if len(servers) > 1:
        options["target_session_attrs"] = "primary"
    password = options.pop("password", environment.get("PGPASSWORD"))
    dsn = f"postgresql://{hosts}/{quote(unquote(database))}?{urlencode(options)}"
    where = unquote(hosts) or options.get("host") or "its default address"
    return Settings(f"PostgreSQL at {where}", schema, int(pool_size), dsn, password)


def _is_server(host: str) -> bool:
    found = _SERVER.fullmatch(host)
    return bool(found and 0 < int(found[2] or 5432) < 65536)


def _login(login: str) -> dict[str, str]:
    user, _, password = map(unquote, login.partition(":"))
    return {name: value for name, value in [("user", user), ("password", password)] if value}


def _query(*queries: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in "&".join(queries).split("&") if pair]
    if any(name not in OPTIONS or not value for name, _, value in pairs):
        raise ConfigError(
            f"The PostgreSQL URL takes these options, with a value: {', '.join(OPTIONS)}."
        )
    return {name: unquote(value) for name, _, value in pairs}
