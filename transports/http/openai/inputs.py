"""Reads a Chat Completions request, and translates its messages into the runtime's values."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from holodeck import File, FileId, FileUrl
from transports.http.bodies import inline_file
from transports.http.histories import check_history, past_call


class TextPart(Struct, tag="text"):
    text: str


class ImageUrl(Struct):
    url: str


class ImagePart(Struct, tag="image_url"):
    image_url: ImageUrl


class FileData(Struct):
    file_data: str = ""
    file_id: str | None = None
    filename: str | None = None


class FilePart(Struct, tag="file"):
    file: FileData


class Function(Struct):
    name: str
    arguments: str


class FunctionCall(Struct):
    id: str
    function: Function


class InputMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart | ImagePart | FilePart] | None = None
    tool_calls: list[FunctionCall] | None = None
    tool_call_id: str | None = None


class StreamOptions(Struct):
    include_usage: bool = False


class TextFormat(Struct, tag="text"):
    pass


class ObjectFormat(Struct, tag="json_object"):
    pass


class NamedSchema(Struct):
    schema: dict[str, Any] = {}


class SchemaFormat(Struct, tag="json_schema"):
    json_schema: NamedSchema


class CompletionRequest(Struct):
    """Other fields, such as `temperature` and `tools`, are the agent file's to decide."""

    messages: list[InputMessage]
    model: Any = None
    """The agent's name, which counts only where there are several."""
    user: str | None = None
    """One of the people who share the key. Each has a memory of their own."""
    safety_identifier: str | None = None
    """OpenAI's newer name for `user`."""
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    response_format: TextFormat | ObjectFormat | SchemaFormat | None = None


def schema_of(request: CompletionRequest) -> dict[str, Any] | None:
    match request.response_format:
        case SchemaFormat(NamedSchema(schema)):
            return schema
        case ObjectFormat():
            return {"type": "object"}
    return None


async def history_of(said: Sequence[InputMessage]) -> list[dict[str, Any]]:
    results = {m.tool_call_id or "": text_of(m) for m in said if m.role == "tool"}
    history = [
        {
            "role": message.role,
            "content": text_of(message),
            "files": await _files(message),
            "tool_calls": [
                past_call(call.id, call.function.name, call.function.arguments, results)
                for call in message.tool_calls or ()
            ],
        }
        for message in said
        if message.role != "tool"
    ]
    check_history(history)
    return history


def text_of(message: InputMessage) -> str:
    if isinstance(message.content, list):
        return "\n".join(part.text for part in message.content if isinstance(part, TextPart))
    return message.content or ""


async def _files(message: InputMessage) -> list[File | FileId | FileUrl]:
    files: list[File | FileId | FileUrl] = []
    for part in message.content if isinstance(message.content, list) else ():
        match part:
            case ImagePart(ImageUrl(url)) if url.startswith("data:"):
                files.append(await inline_file(url, None, None))
            case ImagePart(ImageUrl(url)):
                files.append(FileUrl(url))
            case FilePart(FileData(file_id=str(file_id))):
                files.append(FileId(file_id))
            case FilePart(file):
                files.append(await inline_file(file.file_data, None, file.filename))
    return files
