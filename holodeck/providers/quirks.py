"""How particular providers and models depart from the protocol that they speak."""

import re
from typing import Any

from msgspec import Struct


class Quirks(Struct, frozen=True):
    """The defaults describe a server that we know nothing of."""

    left_out: tuple[str, ...] = ()
    """Settings that it is known to refuse. Any other that it refuses costs one request to learn."""
    length_setting: str = "max_completion_tokens"
    """What Chat Completions calls `max_tokens` here."""
    thinks: bool = False
    """It may reason for minutes before it sends anything."""
    efforts: tuple[str, ...] = ()
    """The levels of effort that it has, where it is known to lack some."""
    schema_blocks_tools: bool = False
    """It holds every reply to a schema that it is sent, so the model could never call a tool."""
    reads_few_keywords: bool = False
    """It drops most of JSON Schema from a tool's parameters, `$ref` included."""
    chat_only: bool = False
    """The Responses API does not serve it."""
    unsigned_message: dict[str, Any] = {}
    """Fields for a message with calls whose reasoning we lack, as when another model made them."""
    unsigned_call: dict[str, Any] = {}
    """The same for the first of those calls."""
    call_id_length: int | None = None
    """A call's id must be exactly this many letters and digits."""
    answers_every_result: bool = False
    """A user's message may not follow a tool's result."""
    embedding_batch: int = 256


_SAMPLING = ("temperature", "top_p")
_OPEN_MODELS = (
    r"qwen|qwq|llama|gemma|stral|mixtral|deepseek|gpt-oss|\bphi|glm|kimi|minimax|granite|nemotron"
    r"|hermes|olmo|smollm|\.gguf"
)
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}

# Each pattern is sought in "PROVIDER HOST MODEL", and a later row overrides an earlier one.
_TABLE: list[tuple[str, dict[str, Any]]] = [
    (r"^(ollama|local) ", {"length_setting": "max_tokens"}),
    # It may well run on a processor, where a large batch would time out.
    (r"^ollama ", {"embedding_batch": 16}),
    (
        r"^ollama | ollama\.com ",
        {
            "efforts": ("none", "low", "medium", "high", "max"),
            "schema_blocks_tools": True,
            "reads_few_keywords": True,
        },
    ),
    # vLLM, llama.cpp and LM Studio do the same, and only the model's name gives them away.
    (rf"^openai \S* \S*({_OPEN_MODELS})\S*$", {"schema_blocks_tools": True}),
    # A deployment's name says nothing of its model.
    (r"^azure_openai ", {"thinks": True}),
    (r"[ /.](o[134]|gpt-[5-9])(\b|_)\S*$", {"left_out": _SAMPLING, "thinks": True}),
    (r"[ /](chat)?gpt-[34]\S*$", {"left_out": ("include", "reasoning.summary"), "thinks": False}),
    (r" ft:gpt-[34]\S*$", {"left_out": ("include", "reasoning.summary")}),
    (r"[ /]gpt-\S*(-search-|audio)\S*$", {"chat_only": True}),
    (r"claude-(opus-4[.-][7-9]|(sonnet|opus)-[5-9])", {"left_out": _SAMPLING}),
    (
        r" api\.deepseek\.com | deepseek-(chat|reasoner|v[4-9])\S*$",
        {"length_setting": "max_tokens", "unsigned_message": {"reasoning_content": ""}},
    ),
    (r" (api|codestral)\.mistral\.ai ", {"left_out": ("stream_options",)}),
    (
        r" (api|codestral)\.mistral\.ai | (mi|magi|code|dev|mini)stral-\S*$",
        {"length_setting": "max_tokens", "call_id_length": 9, "answers_every_result": True},
    ),
    (
        r"^google |\.googleapis\.com \S*gemini| (models/)?gemini-\S*$",
        {"thinks": True, "unsigned_call": {"extra_content": _NO_SIGNATURE}},
    ),
    (
        r"^google | generativelanguage\.googleapis\.com |gemini-embedding",
        {"embedding_batch": 100},
    ),
]


def quirks_of(provider: str, host: str, model_name: str) -> Quirks:
    described, found = f"{provider} {host} {model_name}".lower(), {}
    for pattern, row in _TABLE:
        if re.search(pattern, described):
            found.update(row)
    return Quirks(**found)
