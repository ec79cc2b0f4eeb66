"""Reads how to reach NATS from the store's URL and the `HOLODECK_NATS_*` variables.

No error repeats any of the URL, since a mistyped one may hold a password anywhere.
"""

import re
import ssl
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import nkeys  # type: ignore[import-untyped]

from holodeck.messages.errors import ConfigError

OPTIONS = ("user", "password", "token", "creds", "ca", "cert", "key", "replicas")

_NEXT_URL = re.compile(r",\s*(?=(?:nats|tls)://)", re.IGNORECASE)
_SERVER = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?/?")
_CREDS = re.compile(r"BEGIN NATS USER JWT-+\s+(\S+).*BEGIN USER NKEY SEED-+\s+(\S+)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Settings:
    servers: list[str]
    replicas: int | None
    access: dict[str, Any] = field(repr=False)
    """The client's arguments for credentials and TLS."""


def read(url: str, environment: Mapping[str, str]) -> Settings:
    """What the URL says wins over a variable. This reads files."""
    options = {name: environment.get(f"HOLODECK_NATS_{name.upper()}", "") for name in OPTIONS}
    servers, wants_tls = [], False
    for one in _NEXT_URL.split(url.strip()):
        scheme, _, rest = one.partition("://")
        wants_tls |= scheme.lower() == "tls"
        login, _, rest = rest.rpartition("@")
        hosts, _, query = rest.partition("?")
        servers += [_server(host.strip()) for host in hosts.split(",")]
        options |= _login(login) | _query(query)
    if options["replicas"] not in ("", "1", "2", "3", "4", "5"):
        raise ConfigError("The NATS store's `replicas` must be from 1 to 5.")
    access = _credentials(options)
    if wants_tls or options["ca"] or options["cert"] or options["key"]:
        access["tls"] = _tls(options)
    return Settings(servers, int(options["replicas"]) if options["replicas"] else None, access)


def _server(host: str) -> str:
    found = _SERVER.fullmatch(host)
    if not (found and 0 < (port := int(found[2] or 4222)) < 65536):
        raise ConfigError(
            "The NATS URL cannot be read. Write it as "
            "nats://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][?OPTION=VALUE&...]."
        )
    return f"nats://{found[1]}:{port}"


def _login(login: str) -> dict[str, str]:
    name, colon, password = login.partition(":")
    if colon:
        return {"user": unquote(name), "password": unquote(password), "token": ""}
    return {"token": unquote(name), "user": "", "password": ""} if name else {}


def _query(query: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if any(name not in OPTIONS or not value for name, _, value in pairs):
        raise ConfigError(f"The NATS URL takes these options, with a value: {', '.join(OPTIONS)}.")
    return {name: unquote(value) for name, _, value in pairs}


def _credentials(options: Mapping[str, str]) -> dict[str, Any]:
    if bool(options["user"]) != bool(options["password"]):
        raise ConfigError("The NATS store needs a user and a password together.")
    access: dict[str, Any] = {n: options[n] for n in ("user", "password", "token") if options[n]}
    if options["creds"]:
        access |= _signing(Path(options["creds"]).expanduser())
    return access


def _signing(path: Path) -> dict[str, Any]:
    """The client can take the file itself, but misreads one with CRLF line ends."""
    try:
        jwt, seed = _CREDS.findall(path.read_text(encoding="utf-8"))[0]
        pair = nkeys.from_seed(bytearray(seed.encode()))
    except OSError as error:
        raise ConfigError(f"The NATS creds file {path} cannot be read: {error.strerror}.") from None
    except (IndexError, ValueError, nkeys.NkeysError):
        raise ConfigError(f"{path} is not a NATS creds file, with a user's JWT and seed.") from None
    return {
        "user_jwt_cb": jwt.encode,
        "signature_cb": lambda nonce: b64encode(pair.sign(nonce.encode())),
    }


def _tls(options: Mapping[str, str]) -> ssl.SSLContext:
    files = {n: Path(options[n]).expanduser() for n in ("ca", "cert", "key") if options[n]}
    if "key" in files and "cert" not in files:
        raise ConfigError("The NATS store's `key` needs a `cert`.")
    try:
        context = ssl.create_default_context(cafile=files.get("ca"))
        if "cert" in files:
            # An empty password fails on an encrypted key, where none would prompt for one.
            context.load_cert_chain(files["cert"], files.get("key"), password="")
    except OSError as error:
        named = ", ".join(f"`{name}`" for name in files)
        raise ConfigError(
            f"The NATS store's TLS files ({named}) cannot be read: {error.strerror}."
        ) from None
    return context
