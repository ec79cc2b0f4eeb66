"""What the sections of an agent file share: their base, their kinds of number and a model block."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from holodeck.config.keys import Key
from holodeck.config.model_names import Provider as Provider

Count = Annotated[int, Meta(ge=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
NonNegative = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Text = Annotated[str, Meta(min_length=1)]
_Temperature = Annotated[float, Meta(ge=0, le=2)]

AuthProvider = Literal[
    "api_key", "oauth_token", "bedrock", "vertex", "foundry", "custom", "entra_id"
]


EMPTY: Any = {}
"""The default of a mapping. msgspec gives each struct a copy of its own."""

Mistakes = Iterator[tuple[str, str]]
"""Keys, each with what is wrong with it."""


class Section(Struct, frozen=True, kw_only=True):
    """A mapping in the agent file. Its keys are the fields that have a `Key`."""

    def mistakes(self) -> Mistakes:
        """What is wrong here although each value has the right type."""
        yield from ()


def run_together(key: str, names: tuple[str, ...] | None, separators: str) -> Mistakes:
    """`Bash, Write` is one entry to YAML, and as one it would restrict nothing."""
    for name in names or ():
        if any(separator in name.partition("(")[0].strip() for separator in separators):
            yield key, f"{name!r} is one entry. Write a list, such as [first, second]."


class Price(Section, frozen=True, kw_only=True):
    """Dollars for a million tokens."""

    input: Annotated[NonNegative, Key("Of the prompt.")]
    output: Annotated[NonNegative, Key("Of the reply, reasoning included.")]


class Model(Section, frozen=True, kw_only=True):
    """A model, and how to reach it."""

    provider: Annotated[Provider, Key("Who runs the model.")]
    name: Annotated[Text, Key("The model, or on Azure the deployment.", typed=Text | None)]
    temperature: Annotated[_Temperature | None, Key("Many current models refuse it.")] = None
    max_tokens: Annotated[Count | None, Key("The most tokens in a reply, reasoning too.")] = None
    top_p: Annotated[Fraction | None, Key("Many current models refuse it.")] = None
    endpoint: Annotated[str | None, Key("The address, if not the provider's usual one.")] = None
    api_key: Annotated[str | None, Key("The key, if not in the provider's variable.")] = None
    api_version: Annotated[str | None, Key("The version of Azure's API.")] = None
    auth_provider: Annotated[AuthProvider | None, Key("How to sign in to Claude or Azure.")] = None
    api: Annotated[
        Literal["responses", "chat_completions"] | None, Key("Which of OpenAI's protocols to use.")
    ] = None
    context_window: Annotated[Count | None, Key("The model's context, in tokens.")] = None
    fallback: Annotated[
        tuple["Model", ...], Key("Models to try in order when this one is down or limited.")
    ] = ()
    price: Annotated[Price | None, Key("What it costs, if not its list price.")] = None
    unset_variables: dict[str, str] = {}
    """For `api_key` and `endpoint`, the variable that the file names and that is not set."""
    is_elsewhere: bool = False
    """Its `endpoint` is not the provider's, so none of the provider's variables may go there."""

    def mistakes(self) -> Mistakes:
        if self.auth_provider == "entra_id" and self.provider != "azure_openai":
            yield "auth_provider", f"entra_id is for azure_openai, not for {self.provider}."
        if self.api and self.provider in ("anthropic", "google"):
            yield "api", f"chooses one of OpenAI's protocols, and {self.provider} has its own."
        if self.api == "responses" and self.provider == "local":
            yield "api", "must be chat_completions for a local model."

    def __repr__(self) -> str:
        # The fields hold secrets.
        return f"Model(provider={self.provider!r}, name={self.name!r})"
