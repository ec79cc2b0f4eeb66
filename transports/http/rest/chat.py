"""The REST routes that take a message or a file."""

import hashlib
from typing import Annotated

import msgspec
from blacksheep import Response
from msgspec import Meta, Struct
from ulid import ULID

from holodeck import Agent, File, FileId, InvalidRequestError, OnBusy, Session, Turn
from holodeck.hosting import MAX_FILES, MAX_ID_LENGTH, check_id
from transports.http.bodies import inline_file, read_json
from transports.http.forms import read_form
from transports.http.operations import Exchange, Operation, json_response
from transports.http.rest.background import REPLIES, REPLY_HEADERS, prefers_async, whole_or_accepted
from transports.http.rest.replies import EVENTS, bookmark, streamed, wants_progress
from transports.messages import check_message, longest_message

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Text = Annotated[str, Meta(examples=["Hello"])]
TURN_ERRORS = (400, 404, 409, 413, 422, 429, 502, 503, 504)


class FileContent(Struct):
    """A file: its `content` as base64, or the `file_id` of an upload."""

    content: str | None = None
    mime_type: str | None = None
    filename: str | None = None
    file_id: str | None = None

    def __post_init__(self) -> None:
        if (self.content is None) == (self.file_id is None):
            raise ValueError("A file has either `content` or `file_id`")


class ChatRequest(Struct):
    """`on_busy` says what to do when the session is running a turn.

    `parent` forks after that turn. `replaces` forks beside that turn and keeps its files: an edit,
    or with an empty `message` another reply to the same one. `branch` goes on from the end of the
    latest branch that has that turn, so that a message follows what its writer has seen.
    """

    message: Text
    session_id: Id | None = None
    files: list[FileContent] | None = None
    on_busy: OnBusy = "enqueue"
    parent: Id | None = None
    replaces: Id | None = None
    branch: Id | None = None


class Upload(Struct):
    file_id: str


async def chat(exchange: Exchange) -> Response:
    """Run a turn.

    The turn finishes and is stored even if the client leaves. A repeat with the same
    `Idempotency-Key` gives the first turn's result and runs nothing, or resumes it after a
    retriable failure. With `Prefer: respond-async`, the answer is 202 as soon as the message is
    stored, and the run queues at a full server and rides out a provider's outage.
    """
    turn = await _from_json(exchange, background=prefers_async(exchange))
    return await whole_or_accepted(exchange, turn)


async def chat_stream(exchange: Exchange) -> Response:
    """Run a turn, and stream it."""
    cut, progress = bookmark(exchange), wants_progress(exchange)
    return streamed(await _from_json(exchange), cut, progress)


async def chat_form(exchange: Exchange) -> Response:
    """Run a turn from a form."""
    turn = await _from_form(exchange, background=prefers_async(exchange))
    return await whole_or_accepted(exchange, turn)


async def chat_form_stream(exchange: Exchange) -> Response:
    """Run a turn from a form, and stream it."""
    cut, progress = bookmark(exchange), wants_progress(exchange)
    return streamed(await _from_form(exchange), cut, progress)


async def upload(exchange: Exchange) -> Response:
    """Store a file for later messages."""
    files = (await read_form(exchange.request, "file")).files
    if len(files) != 1:
        raise InvalidRequestError("The form must hold one file, in the field `file`.")
    stored = await exchange.runtime.upload(files[0], owner=exchange.caller.owner)
    return json_response(Upload(stored.id))


async def _from_json(exchange: Exchange, *, background: bool = False) -> Turn:
    body = await read_json(exchange.request, ChatRequest)
    _check(body, len(body.files or ()), exchange.runtime.agent)
    files = [await _source(file, exchange.runtime.agent) for file in body.files or ()]
    return await _submit(exchange, body, files, background=background)


async def _from_form(exchange: Exchange, *, background: bool = False) -> Turn:
    agent = exchange.runtime.agent
    form = await read_form(exchange.request, "files", longest_message(agent))
    # A browser sends a field that was left blank.
    fields = {name: text for name, text in form.fields.items() if text or name == "message"}
    # It also turns each line end into CRLF.
    fields = {name: text.replace("\r\n", "\n") for name, text in fields.items()}
    try:
        body = msgspec.convert(fields, ChatRequest)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"The form is not valid: {error}") from None
    _check(body, len(form.files), agent)
    return await _submit(exchange, body, [*form.files], background=background)


def _check(body: ChatRequest, files: int, agent: Agent) -> None:
    if body.message or files or not body.replaces:
        check_message(body.message, files, agent)


async def _source(file: FileContent, agent: Agent) -> File | FileId:
    if file.file_id is not None:
        return FileId(file.file_id)
    return await inline_file(file.content or "", file.mime_type, file.filename, agent)


def session_for(exchange: Exchange, session_id: str | None) -> tuple[Session, str | None]:
    """The named session or a new one, and the request's `Idempotency-Key`."""
    if key := exchange.header(b"idempotency-key"):
        check_id(key, "Idempotency-Key")
        # A repeat must find the session that the first request made.
        digest = hashlib.sha256(f"{exchange.caller.owner}\n{key}".encode()).digest()
        session_id = session_id or str(ULID.from_bytes(digest[:16]))
    return exchange.session(session_id), key


async def _submit(
    exchange: Exchange, body: ChatRequest, files: list[File | FileId], *, background: bool
) -> Turn:
    session, key = session_for(exchange, body.session_id)
    return await session.submit(
        body.message,
        files=files,
        request_id=key,
        on_busy=body.on_busy,
        parent=body.parent,
        replaces=body.replaces,
        branch=body.branch,
        background=background,
    )


_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_FORM = {
    "type": "object",
    "required": ["message"],
    "properties": {
        "message": msgspec.json.schema(Text),
        "session_id": {"type": "string", "maxLength": MAX_ID_LENGTH, "examples": ["s1"]},
        "parent": {"type": "string", "maxLength": MAX_ID_LENGTH, "default": ""},
        "replaces": {"type": "string", "maxLength": MAX_ID_LENGTH, "default": ""},
        "branch": {"type": "string", "maxLength": MAX_ID_LENGTH, "default": ""},
        "on_busy": msgspec.json.schema(OnBusy),
        "files": {"type": "array", "items": _FILE, "maxItems": MAX_FILES, "default": []},
    },
}
ONCE: dict[str, object] = {"Idempotency-Key": Annotated[str, Meta(max_length=MAX_ID_LENGTH)]}

OPERATIONS = [
    Operation(
        "POST",
        f"/agent/{{name}}/chat{path}",
        handler,
        body=None if "multipart" in path else ChatRequest,
        example={"message": "Hello"},
        form=_FORM if "multipart" in path else None,
        parameters=ONCE | ({"progress": bool} if "stream" in path else {"Prefer": str}),
        replies={} if "stream" in path else REPLIES,
        reply_headers={} if "stream" in path else REPLY_HEADERS,
        events=EVENTS if "stream" in path else None,
        errors=TURN_ERRORS,
    )
    for path, handler in [
        ("", chat),
        ("/stream", chat_stream),
        ("/multipart", chat_form),
        ("/stream/multipart", chat_form_stream),
    ]
]
UPLOAD = Operation(
    "POST",
    "/files",
    upload,
    form={"type": "object", "required": ["file"], "properties": {"file": _FILE}},
    replies={200: Upload},
    errors=(400, 413, 422, 503),
)
