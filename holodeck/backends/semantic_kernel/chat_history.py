"""Turns our messages into Semantic Kernel's `ChatHistory`, and back."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from semantic_kernel.contents import (
    AuthorRole,
    ChatHistory,
    ChatMessageContent,
    FunctionCallContent,
    FunctionResultContent,
    ImageContent,
    TextContent,
)

from holodeck.messages.values import Attachment, Message, ToolCall
from holodeck.providers.prompt import user_text

SIGNATURE = "holodeck.signature"
"""The key of a reply's `Signature` in its metadata."""


def chat_history(instructions: str, messages: Iterable[Message]) -> ChatHistory:
    """A new one each time, since connectors and filters change what they are given."""
    history = ChatHistory()
    if instructions:
        history.add_system_message(instructions)
    for message in messages:
        history.messages.extend(_contents(message))
    return history


def from_chat_history(history: ChatHistory) -> tuple[str, list[Message]]:
    """The instructions and the messages."""
    results = {
        item.id: str(item.result)
        for content in history.messages
        for item in content.items
        if isinstance(item, FunctionResultContent)
    }
    instructions, messages = [], []
    for content in history.messages:
        text = "".join(item.text for item in content.items if isinstance(item, TextContent))
        if content.role in (AuthorRole.SYSTEM, AuthorRole.DEVELOPER):
            instructions.append(text)
        elif content.role == AuthorRole.USER:
            images = (item for item in content.items if isinstance(item, ImageContent))
            files = tuple(Attachment("image", each.mime_type, bytes(each.data)) for each in images)
            messages.append(Message("user", text, files))
        elif content.role == AuthorRole.ASSISTANT:
            calls = tuple(
                ToolCall(
                    item.id or "",
                    item.name or "",
                    dict(item.parse_arguments() or {}),
                    result=results.get(item.id),
                )
                for item in content.items
                if isinstance(item, FunctionCallContent)
            )
            messages.append(Message("assistant", text, tool_calls=calls))
    return "\n\n".join(instructions), messages


def _contents(message: Message) -> Iterator[ChatMessageContent]:
    if message.role == "user":
        yield _user(user_text(message.content, message.files), message.files)
        return
    items: list[Any] = [TextContent(text=message.content)] if message.content else []
    # Given only `name`, these classes would take what precedes a hyphen for a plugin's name.
    items += [
        FunctionCallContent(
            id=call.id,
            name=call.name,
            function_name=call.name,
            arguments=msgspec.json.encode(call.arguments).decode(),
        )
        for call in message.tool_calls
    ]
    if items:
        metadata = {SIGNATURE: message.signature} if message.signature else None
        yield ChatMessageContent(AuthorRole.ASSISTANT, items=items, metadata=metadata)
    for call in message.tool_calls:
        if call.result is not None:
            yield FunctionResultContent(
                id=call.id, name=call.name, function_name=call.name, result=call.result
            ).to_chat_message_content()


def _user(text: str, files: Iterable[Attachment]) -> ChatMessageContent:
    items: list[Any] = [
        ImageContent(data=file.image, mime_type=file.mime_type, data_format="base64")
        for file in files
        if file.image is not None
    ]
    if text or not items:
        items.append(TextContent(text=text))
    return ChatMessageContent(AuthorRole.USER, items=items)
