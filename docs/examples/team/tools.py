"""Billing's tools, over books that last as long as the process."""

CHARGES = {6: [36], 7: [48, 48]}


def charges(invoice: int) -> list[int]:
    """List the dollars charged for an invoice."""
    if invoice not in CHARGES:
        raise ValueError(f"There is no invoice {invoice}.")
    return CHARGES[invoice]


def refund(invoice: int) -> str:
    """Refund the second charge of an invoice that was charged twice."""
    if len(charges(invoice)) < 2:
        raise ValueError(f"Invoice {invoice} was charged only once.")
    return f"Refunded ${CHARGES[invoice].pop()}."
