"""Writes the journal's messages as entries of Claude's transcript."""

import base64
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from holodeck.backends.claude.permissions import Permissions, is_rounded
from holodeck.backends.claude.thinking import from_signature
from holodeck.config import Agent
from holodeck.messages.values import Attachment, Message, ToolCall, ToolResult
from holodeck.providers.prompt import user_text

Entry = dict[str, Any]


def user_content(text: str, files: Sequence[Attachment] = (), context: str = "") -> list[Entry]:
    return _image_blocks(files) + _text_blocks(user_text(text, files, context))


def entry(role: str, content: Sequence[Entry], **fields: str) -> Entry:
    return {"type": role, "message": {"role": role, "content": content, **fields}}


def is_results(entry: Entry) -> bool:
    match entry:
        case {"message": {"content": [{"type": "tool_result"}, *_]}}:
            return True
    return False


class EntryWriter:
    """Writes one history, whichever provider answered it, in the form that Anthropic takes."""

    def __init__(
        self, agent: Agent, permissions: Permissions, results: Mapping[str, ToolResult]
    ) -> None:
        """`results` are those of the calls that have only just run."""
        self._agent, self._permissions, self._results = agent, permissions, results
        self._call_ids: set[str] = set()

    def entries(self, message: Message) -> Iterator[Entry]:
        if message.role == "user":
            if content := user_content(message.content, message.files):
                yield entry("user", content)
            return
        if not (message.content.strip() or message.tool_calls):
            return
        thinking = from_signature(self._agent, message.signature)

        def thoughts_before(call_id: str | None) -> list[Entry]:
            return [each.block for each in thinking.thoughts if each.before_call == call_id]

        content, results = thoughts_before(None) + _text_blocks(message.content), []
        for call in message.tool_calls:
            call_id, name = self._call_id(call), self._permissions.wire_name(call.name)
            use = {"type": "tool_use", "id": call_id, "name": name, "input": _exact(call.arguments)}
            content += [*thoughts_before(call.id), use]
            results.append({"type": "tool_result", "tool_use_id": call_id} | self._result(call))
        yield entry("assistant", content, id=f"msg_{uuid.uuid4().hex}", model=thinking.model)
        if results:
            yield entry("user", results)

    def _call_id(self, call: ToolCall) -> str:
        """Another provider's id may be empty, or hold characters that Anthropic refuses."""
        call_id = re.sub(r"[^\w-]", "_", call.id, flags=re.ASCII)
        while not call_id or call_id in self._call_ids:
            call_id += f"_{len(self._call_ids)}"
        self._call_ids.add(call_id)
        return call_id

    def _result(self, call: ToolCall) -> Entry:
        result = self._results.get(call.id) or ToolResult(
            call.id, call.result or "", call.status != "success", images=call.images
        )
        text = result.content if result.content.strip() else "(no output)"
        # The service takes nothing but text with an error.
        images = [] if result.is_error else _image_blocks(result.images)
        content = _text_blocks(text) + images if images else text
        return {"content": content, "is_error": result.is_error}


def _exact(value: Any) -> Any:
    """The JSON, with each integer that the CLI would round as a string of its digits."""
    match value:
        case dict():
            return {name: _exact(each) for name, each in value.items()}
        case list():
            return [_exact(each) for each in value]
    return str(value) if is_rounded(value) else value


def _text_blocks(text: str) -> list[Entry]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _image_blocks(files: Sequence[Attachment]) -> list[Entry]:
    sources = [
        {"type": "base64", "media_type": file.mime_type, "data": base64.b64encode(data).decode()}
        for file in files
        if (data := file.image) is not None
    ]
    return [{"type": "image", "source": source} for source in sources]
