"""The small types that several REST routes share."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct

from holodeck.hosting import MAX_PAGE

Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE)]
Timestamp = Annotated[datetime, Meta(tz=True)]
PAGING: dict[str, object] = {"limit": Limit, "after": str}


class Paging(Struct):
    """The query of a listing."""

    limit: Limit = 50
    after: str = ""


class Verdict(Struct, forbid_unknown_fields=True):
    """An answer to a request for approval. The model is told the `reason` of a denial.

    Any other field is refused, since it may be a condition on which the consent was given.
    """

    approve: bool
    reason: str | None = None


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
