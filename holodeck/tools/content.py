"""Shows a model the files in another server's answer: text as text, and images as images."""

import re
from contextlib import suppress
from email.message import Message

from holodeck.attachments import fit_image
from holodeck.messages.errors import InvalidFileError, TooLargeError
from holodeck.messages.values import Attachment
from holodeck.tools.tool import MAX_RESULT_IMAGES

_TEXT = re.compile(r"text/.*|.*(json|\bxml\b|yaml|toml|csv|javascript|urlencoded|\bsql\b).*")
_UNKNOWN = ("", "application/octet-stream")


def plain_type(content_type: str) -> str:
    """The media type without its parameters, such as the charset."""
    return content_type.partition(";")[0].strip().lower()


def text_in(data: bytes, content_type: str) -> str | None:
    """The data as text, if its type is one of text, or is unknown and the data is UTF-8."""
    if _TEXT.fullmatch(plain_type(content_type)):
        (header := Message())["content-type"] = content_type
        with suppress(LookupError, ValueError):  # The charset may be one that does not exist.
            return data.decode(header.get_content_charset("utf-8-sig"), "replace")
        return data.decode("utf-8-sig", "replace")
    if plain_type(content_type) in _UNKNOWN and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    return None


class Files:
    """The files of one result. Each image is gathered, and leaves a mark in the text."""

    def __init__(self, *, takes_images: bool = True) -> None:
        self.images: list[Attachment] = []
        self._takes_images = takes_images

    async def shown(self, name: str, content_type: str, data: bytes) -> str:
        """What stands for the file in the result's text."""
        if (text := text_in(data, content_type)) is not None:
            return f"[{name}]\n{text}"
        if self._takes_images and plain_type(content_type).startswith("image/"):
            return await self._image(data)
        return f"[{name}, {len(data):,} bytes, not shown]"

    async def _image(self, data: bytes) -> str:
        if len(self.images) == MAX_RESULT_IMAGES:
            return f"[image, not shown: a result has at most {MAX_RESULT_IMAGES}]"
        name = f"image {len(self.images) + 1}"
        try:
            self.images.append(await fit_image(name, data))
        except (InvalidFileError, TooLargeError) as error:
            return f"[image, not shown: it{str(error).removeprefix(name).rstrip('.')}]"
        return f"[{name}]"
