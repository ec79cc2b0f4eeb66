"""What a backend may ask of a provider's client, whichever protocol that speaks."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import Any, Protocol

from msgspec import Raw, Struct, json

from holodeck.messages.exchange import Reasoning
from holodeck.messages.values import ClientTool, FinishReason, Message, Signature, TokenUsage


class OfferedTool(Protocol):
    """A tool as the model is told of it."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def parameters(self) -> dict[str, Any]: ...


def as_json(tools: Iterable[OfferedTool]) -> str:
    listed = [ClientTool(tool.name, tool.description, tool.parameters) for tool in tools]
    return json.encode(listed).decode()


class RawCall(Struct):
    """A call as the model wrote it: the id may be empty or repeated, the arguments not JSON."""

    id: str = ""
    name: str = ""
    arguments: str = ""


class Completion(Struct, frozen=True):
    """How a reply ended. The signature belongs to all of the calls, in this order."""

    finish_reason: FinishReason = "stop"
    calls: Sequence[RawCall] = ()
    signature: Signature | None = None


StreamEvent = str | Reasoning | TokenUsage | Completion


class Client(Protocol):
    """One model at one endpoint, shared by all of an agent's sessions."""

    def encode(self, message: Message, context: str = "") -> Sequence[Raw]:
        """The message and the results that its calls have, ready to be sent many times.

        `context` goes before a user's text. A signature of another origin is left out.
        """

    def stream(
        self, instructions: str, messages: Sequence[Raw], tools: Sequence[OfferedTool] = ()
    ) -> AsyncGenerator[StreamEvent, None]:
        """Text and reasoning as they come, then the usage, then one `Completion`.

        Raises one of `OUTAGES`, `MessageRejectedError` if what was said is the cause,
        `ProviderSetupError` if our key or settings are, or else `BackendSessionError`.
        """

    async def close(self) -> None: ...
