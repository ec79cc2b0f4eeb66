"""The OpenAI-compatible routes: the agent as a model, on the history in each request."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
from blacksheep import Response
from msgspec import Struct

from holodeck import (
    File,
    FileId,
    FileUrl,
    HoloDeckError,
    InvalidRequestError,
    Runtime,
    TextChunk,
    TokenUsage,
    Turn,
    TurnEnded,
)
from transports.http.bodies import inline_file, read_json
from transports.http.messages import past_call
from transports.http.operations import Exchange, Operation, json_response
from transports.http.problems import headers_of, presentable, problem
from transports.http.streams import EventStream, while_connected

_LOADED_AT = int(time.time())
_encode = msgspec.json.Encoder().encode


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


class CompletionRequest(Struct):
    """Other fields, such as `model`, `temperature` and `tools`, are the agent file's to decide."""

    messages: list[InputMessage]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None


class OutputMessage(Struct):
    role: Literal["assistant"]
    content: str


class Choice(Struct):
    index: int
    message: OutputMessage
    finish_reason: Literal["stop"]


class Completion(Struct, tag_field="object", tag="chat.completion"):
    id: str
    created: int
    model: str
    choices: list[Choice]
    usage: TokenUsage


class Model(Struct, tag_field="object", tag="model"):
    id: str
    created: int
    owned_by: str


class ModelList(Struct, tag_field="object", tag="list"):
    data: list[Model]


class ErrorDetail(Struct):
    message: str
    type: str
    param: None
    code: str


class OpenAIError(Struct):
    error: ErrorDetail


async def list_models(exchange: Exchange) -> Response:
    """List the agent as a model."""
    return json_response(ModelList([Model(exchange.runtime.agent.name, _LOADED_AT, "holodeck")]))


async def complete(exchange: Exchange) -> Response:
    """Run the agent, with its own tools, on the history in the request.

    Nothing is stored, a call that needs approval is denied, and disconnecting cancels the turn.
    """
    body = await read_json(exchange.request, CompletionRequest)
    said = [message for message in body.messages if message.role not in ("system", "developer")]
    if not said or said[-1].role == "assistant":
        raise InvalidRequestError("`messages` must end with a user's message or a tool's result.")
    history = await _history(said)
    text, files = "", []
    if said[-1].role == "user":
        text, files = _text(said[-1]), history.pop()["files"]
        if not (text.strip() or files):
            raise InvalidRequestError("The last of `messages` is empty.")
    context = "\n\n".join(_text(m) for m in body.messages if m.role in ("system", "developer"))
    session = exchange.session(None, history=history, persist=False, attended=False)
    turn = await session.submit(text, files=files, context=context)

    async def forget(*_: object) -> None:
        with suppress(HoloDeckError):
            await session.delete()

    heading: dict[str, Any] = {
        "id": f"chatcmpl-{turn.id}",
        "created": int(time.time()),
        "model": exchange.runtime.agent.name,
    }
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return EventStream(_chunks(turn, heading, with_usage=with_usage), forget)
    try:
        reply = await while_connected(turn.result(), exchange.request.content.receive)  # type: ignore[union-attr]
    except HoloDeckError as error:
        # OpenAI's clients retry a 5xx unasked, which would run the turn's tools again.
        response = _refuse(error, exchange.runtime)
        response.add_header(b"x-should-retry", b"false")
        return response
    finally:
        await forget()
    choice = Choice(0, OutputMessage("assistant", reply.content), "stop")
    return json_response(Completion(**heading, choices=[choice], usage=reply.tokens_used))


async def _history(said: Sequence[InputMessage]) -> list[dict[str, Any]]:
    results = {m.tool_call_id or "": _text(m) for m in said if m.role == "tool"}
    return [
        {
            "role": message.role,
            "content": _text(message),
            "files": await _files(message),
            "tool_calls": [
                past_call(call.id, call.function.name, call.function.arguments, results)
                for call in message.tool_calls or ()
            ],
        }
        for message in said
        if message.role != "tool"
    ]


def _text(message: InputMessage) -> str:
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


async def _chunks(
    turn: Turn, heading: dict[str, Any], *, with_usage: bool
) -> AsyncGenerator[bytes, None]:
    start = b"data: " + _encode(heading | {"object": "chat.completion.chunk"})[:-1]

    def chunk(delta: bytes, reason: bytes = b"null") -> bytes:
        choice = b'{"index":0,"delta":%b,"finish_reason":%b}' % (delta, reason)
        return b'%b,"choices":[%b]}\n\n' % (start, choice)

    yield chunk(b'{"role":"assistant","content":""}')
    try:
        async for batch in turn.batches():
            if text := "".join([event.text for event in batch if type(event) is TextChunk]):
                yield chunk(b'{"content":%b}' % _encode(text))
            if isinstance(ending := batch[-1], TurnEnded):
                if ending.failure:
                    raise ending.failure.exception()
                usage = b'%b,"choices":[],"usage":%b}\n\n' % (start, _encode(ending.tokens_used))
                yield chunk(b"{}", b'"stop"') + (usage if with_usage else b"") + b"data: [DONE]\n\n"
    except Exception as error:
        yield b"data: %b\n\n" % _encode(_error(presentable(error))[1])


def _error(error: HoloDeckError) -> tuple[int, OpenAIError]:
    shown = problem(error)
    status = 400 if shown.status == 422 else shown.status
    kind = "invalid_request_error" if status < 500 else "server_error"
    return status, OpenAIError(ErrorDetail(shown.message, kind, None, shown.error))


def _refuse(error: HoloDeckError, _: Runtime) -> Response:
    status, body = _error(error)
    response = json_response(body, status)
    for name, value in headers_of(error):
        response.add_header(name, value)
    return response


OPERATIONS = [
    Operation(
        "GET",
        "/v1/models",
        list_models,
        replies={200: ModelList},
        error_type=OpenAIError,
        refuse=_refuse,
    ),
    Operation(
        "POST",
        "/v1/chat/completions",
        complete,
        body=CompletionRequest,
        replies={200: Completion},
        events={},
        errors=(400, 413, 429, 502, 503, 504),
        error_type=OpenAIError,
        refuse=_refuse,
    ),
]
