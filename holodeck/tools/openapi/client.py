"""Sends a request to an API once, and makes its answer into a tool's result."""

import re
from collections.abc import Sequence
from typing import Any

import anyio
import httpx

from holodeck.attachments import MAX_FILE_BYTES, fit_image
from holodeck.config.secrets import echoes, mask
from holodeck.messages.errors import InvalidFileError, TooLargeError
from holodeck.tools.http_client import origin, silenced
from holodeck.tools.tool import MAX_RESULT_CHARACTERS, OutcomeUnknownError, Output, ToolError

MAX_REDIRECTS = 5
DEFAULT_HEADERS = {
    "accept": "application/json, */*;q=0.5",
    "accept-encoding": "gzip",
    "user-agent": "holodeck",
}

_MAX_TEXT_BYTES = 4 * MAX_RESULT_CHARACTERS
_TEXT = re.compile(r"|text/.*|.*(json|\bxml\b|yaml|csv|javascript|urlencoded).*")
_IMAGE = re.compile(r"image/(png|jpe?g|gif|webp)")


async def read_into(data: bytearray, response: httpx.Response, limit: int) -> None:
    """Read the body, but stop once it is past `limit` bytes."""
    async for piece in response.aiter_bytes():
        data += piece[: limit + 1 - len(data)]
        if len(data) > limit:
            return


class Exchange:
    """One call: its request, the redirects within the API, and as much of the answer as came."""

    def __init__(self, client: httpx.AsyncClient, timeout: float, secrets: Sequence[str]) -> None:
        self._client = client
        self._timeout = timeout
        self._secrets = secrets
        self._sent = False
        self._response: httpx.Response | None = None
        self._body = bytearray()

    async def run(self, request: httpx.Request) -> str | Output:
        """The result. A failure is a `ToolError`, which says if the API may have acted."""
        try:
            with silenced(), anyio.fail_after(self._timeout):
                await self._send(request)
            trouble = ""
        except TimeoutError:
            trouble = f"it timed out after {self._timeout:g} s"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            trouble = (str(error) or "the connection broke").rstrip(".")
        if self._response:
            return await self._result(self._response, trouble)
        if self._sent:
            raise OutcomeUnknownError(
                f"The request was sent, but got no answer: {trouble}. Its outcome is unknown."
            )
        raise ToolError(f"Nothing was sent, as {origin(request.url)} cannot be reached: {trouble}.")

    async def _send(self, request: httpx.Request) -> None:
        request.extensions["trace"] = self._trace
        for redirects_left in reversed(range(MAX_REDIRECTS + 1)):
            response = await self._client.send(request, stream=True)
            try:
                if redirects_left and (following := _redirect(request, response)):
                    request = following
                    continue
                self._response = response
                is_image = _IMAGE.fullmatch(_media_type(response))
                await read_into(
                    self._body, response, MAX_FILE_BYTES if is_image else _MAX_TEXT_BYTES
                )
                return
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()

    async def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("send_request_headers.started"):
            self._sent |= details["request"].method != b"CONNECT"  # That one is for the proxy.

    async def _result(self, response: httpx.Response, trouble: str) -> str | Output:
        status = f"HTTP {response.status_code} {response.reason_phrase}".strip()
        if response.is_success and _IMAGE.fullmatch(_media_type(response)):
            try:
                return Output("[image 1]", (await fit_image("The image", bytes(self._body)),))
            except (InvalidFileError, TooLargeError) as error:
                return f"{status}. {error}"
        text = self._text(response)
        if trouble:
            text = f"{text}\n[{status}, but the rest of the answer did not come: {trouble}]".strip()
        if response.is_success:
            return text or status
        if following := response.next_request:
            status += f", to {origin(following.url)}{following.url.path}, which was not followed"
        raise ToolError(f"{status}: {text}" if text else status)

    def _text(self, response: httpx.Response) -> str:
        if not self._body:
            return ""
        is_cut = len(self._body) > _MAX_TEXT_BYTES
        if not _TEXT.fullmatch(media_type := _media_type(response)):
            size = f"more than {_MAX_TEXT_BYTES:,}" if is_cut else f"{len(self._body):,}"
            return f"[{media_type}, {size} bytes, not shown]"
        # An API may echo the request, and a result is stored.
        text = mask(self._body.decode(response.encoding or "utf-8", "replace"), self._secrets)
        if is_cut:  # The cut may have gone through a secret.
            text = text[: max(0, len(text) - max(map(len, echoes(self._secrets)), default=0))]
        # With room for the status, so that the result is not cut a second time.
        if is_cut or len(text) > MAX_RESULT_CHARACTERS - 1000:
            return f"{text[: MAX_RESULT_CHARACTERS - 1000]}\n[the rest of the answer was cut]"
        return text


def _media_type(response: httpx.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def _redirect(request: httpx.Request, response: httpx.Response) -> httpx.Request | None:
    """The request to go on with, if it stays on the API's origin and means the same."""
    following = response.next_request
    if following is None or origin(following.url) != origin(request.url):
        return None
    if following.method != request.method and response.status_code != 303:
        return None
    if cookie := request.headers.get("cookie"):
        following.headers["cookie"] = cookie  # httpx drops it.
    return following
