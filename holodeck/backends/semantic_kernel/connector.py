"""All that touches Semantic Kernel: its tool loop, over our connector and through the gate.

The stock connector builds pydantic models for every chunk. This one passes text through the loop
in an empty list of messages, and gives the loop a real message only when the model calls tools.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, ClassVar, Protocol

from opentelemetry.trace import NonRecordingSpan, Span, get_current_span
from semantic_kernel import Kernel
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.contents import (
    AuthorRole,
    ChatHistory,
    FunctionCallContent,
    FunctionResultContent,
    StreamingChatMessageContent,
)
from semantic_kernel.filters import AutoFunctionInvocationContext

from holodeck.backends.protocols import BackendEvent
from holodeck.messages.values import ToolCall, ToolResult


class Exchange(Protocol):
    """The two steps that the loop takes in turn."""

    calls: Sequence[ToolCall]
    """Those of the model's latest reply."""

    def ask_model(self, tool_rounds: int) -> AsyncGenerator[BackendEvent, None]: ...

    async def run_call(self, call_id: str) -> ToolResult | None:
        """None if the call was suspended."""


class _Passing(list[StreamingChatMessageContent]):
    """No messages, as Semantic Kernel sees it."""

    __slots__ = ("event",)
    event: BackendEvent


class _Connector(ChatCompletionClientBase):
    SUPPORTS_FUNCTION_CALLING: ClassVar[bool] = True
    exchange: Any
    request: Any = None
    """The model request in flight, which closing the loop's own generator leaves open."""

    def _start_auto_function_invocation_activity(self, kernel: Kernel, settings: Any) -> Span:
        """The stock span would copy a failure's text, which may quote content, into the trace."""
        return NonRecordingSpan(get_current_span().get_span_context())

    async def _inner_get_streaming_chat_message_contents(
        self,
        chat_history: ChatHistory,
        settings: PromptExecutionSettings,
        function_invoke_attempt: int = 0,
    ) -> AsyncGenerator[list[StreamingChatMessageContent], Any]:
        self.request, passing = self.exchange.ask_model(function_invoke_attempt), _Passing()
        async for passing.event in self.request:
            yield passing
        if calls := self.exchange.calls:
            items: list[Any] = [FunctionCallContent(id=call.id, name=call.name) for call in calls]
            yield [StreamingChatMessageContent(AuthorRole.ASSISTANT, items=items, choice_index=0)]


class _GatedKernel(Kernel):
    """The stock kernel answers a bad call itself, and neither gate nor journal would hear of it."""

    async def invoke_function_call(
        self, function_call: FunctionCallContent, chat_history: ChatHistory, **options: Any
    ) -> AutoFunctionInvocationContext | None:
        result = await options["arguments"]["exchange"].run_call(function_call.id)
        content = FunctionResultContent.from_function_call_content_and_result(
            function_call, result.content if result else ""
        )
        chat_history.add_message(content.to_chat_message_content())
        return None if result else _SUSPEND


_KERNEL = _GatedKernel()
_SUSPEND = AutoFunctionInvocationContext.model_construct(terminate=True)


async def tool_loop(
    exchange: Exchange, model_name: str, max_requests: int
) -> AsyncGenerator[BackendEvent, None]:
    """Ask the model and run its calls side by side, until it calls none or one is suspended."""
    connector = _Connector(ai_model_id=model_name, exchange=exchange)
    behaviour = FunctionChoiceBehavior.Auto(maximum_auto_invoke_attempts=max_requests)
    loop = connector.get_streaming_chat_message_contents(
        ChatHistory(),
        PromptExecutionSettings(function_choice_behavior=behaviour),
        kernel=_KERNEL,
        arguments={"exchange": exchange},
    )
    try:
        async with aclosing(loop):
            async for messages in loop:
                if isinstance(messages, _Passing):
                    yield messages.event
    finally:
        if connector.request:
            await connector.request.aclose()
