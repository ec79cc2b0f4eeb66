"""The question that has a SmolLM2 model pick the tool for a message, or none.

Asked whether to call a tool, these models say yes, or no, to nearly everything. They do better at
picking from a menu that also lists kinds of message that need no tool. The wording and the bias
are tuned: after a change, run `python -m benchmarks.local_model`.
"""

import json
from typing import Any

Json = dict[str, Any]

# For each choice that is no tool of the agent's: its description, and a message that it fits.
_OTHER_CHOICES = {
    "chat": ("Small talk", "Good morning!"),
    "facts": ("General knowledge", "What is the capital of Peru?"),
    "writing": ("Write or translate", "Suggest a name for a cat."),
    "math": ("Arithmetic", "What is 9 plus 4?"),
    "price": ("Gets the price of a share", "What's the price of a Nokia share?"),
    "battery": ("Get the battery's charge.", "How much battery is left?"),
}
_EXAMPLES_BEFORE_TOOLS = ("price", "chat", "facts")
_EXAMPLES_AFTER_TOOLS = ("battery", "writing", "math")
# A tool's only example is its description, so the model favours the other choices by this much.
_TOOL_BIAS = 1.4
_MESSAGE_CHARACTERS = 400
_DESCRIPTION_CHARACTERS = 120


def labelled(tools: list[Json]) -> dict[str, Json]:
    """Each tool by its name on the menu. The first token decides, so `get_` is left off."""
    by_label: dict[str, Json] = {}
    for tool in tools:
        label = tool["function"]["name"].removeprefix("get_")
        while not label or label in by_label or label in _OTHER_CHOICES:
            label += "s"
        by_label[label] = tool
    return by_label


def question(message: Json, tools: dict[str, Json], first_tokens: set[int]) -> Json:
    """A request whose reply is one label. `first_tokens` are those of the tools' labels."""
    choices = _OTHER_CHOICES | {label: (_description(tool),) * 2 for label, tool in tools.items()}
    menu = "".join(f"\n- {label}: {description}" for label, (description, _) in choices.items())
    turns = [("system", f"Choose the function for each message.\n\nTools:{menu}")]
    for label in (*_EXAMPLES_BEFORE_TOOLS, *tools, *_EXAMPLES_AFTER_TOOLS):
        turns += [("user", choices[label][1]), ("assistant", label)]
    turns.append(("user", _shortened(message["content"])))
    return {
        "messages": [{"role": role, "content": text} for role, text in turns],
        "grammar": "root ::= " + " | ".join(map(json.dumps, choices)),
        "logit_bias": [[token, _TOOL_BIAS] for token in first_tokens],
        "temperature": 0,
    }


def _description(tool: Json) -> str:
    text = tool["function"].get("description") or tool["function"]["name"]
    return " ".join(text.split())[:_DESCRIPTION_CHARACTERS]


def _shortened(content: str | list[Json]) -> str:
    """A long message is judged by its two ends, where the request usually stands."""
    text = content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)
    half = _MESSAGE_CHARACTERS // 2
    return text if len(text) <= _MESSAGE_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
