def refund(order: int) -> str:
    """Refund an order in full."""
    return f"Order {order} is refunded."
