"""The basket is the conversation's state, which the page shows and can change too."""

from holodeck import ToolContext


def add_item(item: str, context: ToolContext) -> str:
    """Put one item in the basket."""
    context.state.setdefault("basket", []).append(item)
    return f"Added {item}."


def place_order(context: ToolContext) -> str:
    """Order all that is in the basket."""
    if not (basket := context.state.get("basket")):
        return "The basket is empty."
    context.state["basket"] = []
    return f"Ordered {', '.join(basket)}."
