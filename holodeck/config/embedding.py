"""Which of a provider's models embeds a tool's documents and queries."""

from msgspec.structs import replace

from holodeck.config.model_names import EMBEDDING_MODELS
from holodeck.config.section import Model, Price
from holodeck.config.tools import AnyTool, HierarchicalTool, VectorstoreTool


def embeds(tool: AnyTool) -> bool:
    """Whether the tool needs an embedding model."""
    if isinstance(tool, HierarchicalTool):
        return tool.search_mode != "keyword"
    return isinstance(tool, VectorstoreTool)


def remote_embedding_model(chat: Model, chosen: Model | None, name: str | None) -> Model | None:
    """From `model`, `embedding_provider` and the tool's `embedding_model`.

    None if the provider has no such model, or runs it in this process.
    """
    model = chosen or chat
    if model.provider not in EMBEDDING_MODELS or model.provider == "local":
        return None
    name = name or (chosen and chosen.name) or EMBEDDING_MODELS[model.provider]
    # A price is that of the model which its block names.
    price = chosen.price if chosen and chosen.name == name else None
    if model.provider == "ollama":  # It embeds on the user's own machine, so nobody sends a bill.
        price = price or Price(input=0, output=0)
    return replace(model, name=name, fallback=(), price=price)
