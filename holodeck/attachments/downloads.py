"""Fetches a file from a URL, from allowed hosts only and within limits of size and time."""

from collections.abc import Collection
from importlib import import_module
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from holodeck.attachments.files import check_size
from holodeck.config import Agent
from holodeck.messages.errors import InvalidFileError
from holodeck.messages.values import File

if TYPE_CHECKING:
    from aiohttp import ClientResponse
    from yarl import URL

MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)


async def download(url: str, agent: Agent, *, allowed_hosts: Collection[str] | None) -> File:
    """The file at `url`. An allowed host is `HOST` or `HOST:PORT`, and None allows them all."""
    aiohttp = await to_thread.run_sync(import_module, "aiohttp")
    from yarl import URL

    timeout, shown = agent.execution.download_timeout, "The file's URL"
    try:
        # The URL that is checked is the very object that is requested: no second parser can differ.
        target = URL(url.strip())
        with anyio.fail_after(timeout):
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as client:
                for _ in range(MAX_REDIRECTS + 1):
                    _check(target, allowed_hosts)
                    # A password or a signed query is a secret.
                    shown = str(target.origin().with_path(target.path))
                    proxy = await to_thread.run_sync(_proxy, target)
                    async with client.get(target, allow_redirects=False, proxy=proxy) as response:
                        if response.status not in _REDIRECTS or "location" not in response.headers:
                            return await _read(response, shown)
                        target = target.join(URL(response.headers["location"]))
        reason = f"it redirects more than {MAX_REDIRECTS} times"
    except TimeoutError:
        reason = f"it took more than {timeout:g} s (execution.download_timeout)"
    except aiohttp.ClientConnectorError as error:
        reason = str(error)
    except ValueError:
        reason = "it is, or redirects to, a malformed URL"
    except aiohttp.ClientError as error:
        reason = f"the transfer broke ({type(error).__name__})"
    raise InvalidFileError(f"{shown} cannot be downloaded: {reason}.")


def _check(url: "URL", allowed_hosts: Collection[str] | None) -> None:
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidFileError("A file's URL must start with http:// or https:// and a host.")
    if allowed_hosts is None:
        return
    names = {url.host, url.raw_host, url.host_subcomponent, f"{url.host_subcomponent}:{url.port}"}
    if not any(host.strip().lower() in names for host in allowed_hosts):
        raise InvalidFileError(
            f"Files are not fetched from {url.raw_host}: it is not in HOLODECK_ATTACHMENT_HOSTS."
        )


def _proxy(url: "URL") -> str | None:
    """aiohttp's `trust_env` finds the proxy too, but lends `.netrc` passwords to a client's URL."""
    from urllib.request import getproxies, proxy_bypass

    return None if proxy_bypass(url.host or "") else getproxies().get(url.scheme)


async def _read(response: "ClientResponse", shown: str) -> File:
    if response.status != 200:
        raise InvalidFileError(f"{shown} cannot be downloaded: HTTP {response.status}.")
    check_size(shown, response.content_length or 0)
    data = bytearray()
    async for piece in response.content.iter_any():
        data += piece
        check_size(shown, len(data))
    offered = response.content_disposition.filename if response.content_disposition else None
    return File(offered or response.url.name or "download", bytes(data), response.content_type)
