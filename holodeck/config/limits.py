"""The `limits` section of an agent file."""

from typing import Annotated, ClassVar

from holodeck.config.keys import Key
from holodeck.config.section import Count, Positive, Section


class PerOwner(Section, frozen=True, kw_only=True):
    """What one owner may use, over all servers. A day is one of UTC."""

    strict: ClassVar[bool] = True

    usd_per_day: Annotated[Positive | None, Key("Dollars in a day.")] = None
    tokens_per_day: Annotated[Count | None, Key("Tokens in a day.")] = None
    turns_per_minute: Annotated[Count | None, Key("Turns in any 60 seconds.")] = None
    concurrent_turns: Annotated[Count | None, Key("Turns that run or wait at once.")] = None


class PerTurn(Section, frozen=True, kw_only=True):
    """What one turn may use before it is denied another model request."""

    strict: ClassVar[bool] = True

    usd: Annotated[Positive | None, Key("Dollars.")] = None
    tokens: Annotated[Count | None, Key("Tokens.")] = None


class Limits(Section, frozen=True, kw_only=True):
    """Caps on what is spent."""

    strict: ClassVar[bool] = True

    per_owner: Annotated[PerOwner, Key("What one owner may use.", restricts=True)] = PerOwner()
    per_turn: Annotated[PerTurn, Key("What one turn may use.", restricts=True)] = PerTurn()
