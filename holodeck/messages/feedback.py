"""What users think of replies, and the sums by which operators find conversations."""

from typing import Literal

from msgspec import Struct

Rating = Literal["up", "down"]


class Feedback(Struct, frozen=True):
    rating: Rating
    comment: str = ""


class Totals(Struct, frozen=True, array_like=True):
    """Of one conversation: what its ended turns and summaries cost, and how many are rated.

    A model with no known price adds nothing.
    """

    cost_usd: float = 0.0
    up: int = 0
    down: int = 0


NO_TOTALS = Totals()
