"""What the sections of an agent file share: their base, their kinds of number and a model block."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
NonNegative = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Text = Annotated[str, Meta(min_length=1)]

Provider = Literal["openai", "azure_openai", "google", "ollama", "anthropic", "local"]
AuthProvider = Literal[
    "api_key", "oauth_token", "bedrock", "vertex", "foundry", "custom", "entra_id"
]

DEFAULT_LOCAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

Mistakes = Iterator[tuple[str, str]]
"""Keys, each with what is wrong with it."""


class Section(Struct, frozen=True, kw_only=True):
    def mistakes(self) -> Mistakes:
        """What is wrong here although each value has the right type."""
        yield from ()


class Model(Section, frozen=True, kw_only=True):
    provider: Provider
    name: Text
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    max_tokens: Count | None = None
    top_p: Fraction | None = None
    endpoint: str | None = None
    api_key: str | None = None
    api_version: str | None = None
    auth_provider: AuthProvider | None = None
    api: Literal["responses", "chat_completions"] | None = None
    context_window: Count | None = None
    fallback: tuple["Model", ...] = ()
    unset_variables: dict[str, str] = {}
    """For `api_key` and `endpoint`, the variable that the file names and that is not set."""

    def __repr__(self) -> str:
        # The fields hold secrets.
        return f"Model(provider={self.provider!r}, name={self.name!r})"
