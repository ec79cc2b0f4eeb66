"""Our own chat service for the kernel, over a client from `holodeck.providers`."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, Protocol

from semantic_kernel.connectors.ai import PromptExecutionSettings
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.contents import (
    AuthorRole,
    ChatHistory,
    ChatMessageContent,
    StreamingChatMessageContent,
)

from holodeck.backends.semantic_kernel.chat_history import from_chat_history
from holodeck.messages.values import Message
from holodeck.providers.protocol import OfferedTool, StreamEvent


class ChatModel(Protocol):
    """How a session asks a chat service. The methods are those of `providers.protocol.Client`."""

    def encode(self, message: Message, context: str = "") -> Sequence[Any]: ...

    def stream(
        self, instructions: str, messages: Sequence[Any], tools: Sequence[OfferedTool] = ()
    ) -> AsyncGenerator[StreamEvent, None]: ...


class Connector(ChatCompletionClientBase):
    """A session reads `client` directly: a pydantic message for each chunk would cost far more.

    The methods below serve the prompts of an embedder's plugins. They offer no functions.
    """

    client: Any

    async def _inner_get_streaming_chat_message_contents(
        self,
        chat_history: ChatHistory,
        settings: PromptExecutionSettings,
        function_invoke_attempt: int = 0,
    ) -> AsyncGenerator[list[StreamingChatMessageContent], Any]:
        instructions, messages = from_chat_history(chat_history)
        encoded = [part for message in messages for part in self.client.encode(message)]
        async with aclosing(self.client.stream(instructions, encoded)) as events:
            async for event in events:
                if isinstance(event, str):
                    role = AuthorRole.ASSISTANT
                    yield [StreamingChatMessageContent(role, content=event, choice_index=0)]

    async def _inner_get_chat_message_contents(
        self, chat_history: ChatHistory, settings: PromptExecutionSettings
    ) -> list[ChatMessageContent]:
        chunks = self._inner_get_streaming_chat_message_contents(chat_history, settings)
        text = "".join([chunk.content async for (chunk,) in chunks])
        return [ChatMessageContent(AuthorRole.ASSISTANT, content=text)]
