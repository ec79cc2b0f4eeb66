"""The `limits` and `retention` sections of an agent file."""

from typing import Annotated

from holodeck.config.keys import Key
from holodeck.config.section import Count, Positive, Section


def _limit(description: str) -> Key:
    return Key(description, needs_value=True)


class PerOwner(Section, frozen=True, kw_only=True):
    """What one owner may use, over all servers. A day is one of UTC."""

    usd_per_day: Annotated[Positive | None, _limit("Dollars in a day.")] = None
    tokens_per_day: Annotated[Count | None, _limit("Tokens in a day.")] = None
    turns_per_minute: Annotated[Count | None, _limit("Turns in any 60 seconds.")] = None
    concurrent_turns: Annotated[Count | None, _limit("Turns that run or wait at once.")] = None


class PerVisitor(PerOwner, frozen=True, kw_only=True):
    """What one visitor may use, within `per_owner`. Anybody can be one, so most keys are set."""

    tokens_per_day: Annotated[Count | None, _limit("Tokens in a day.")] = 200_000
    turns_per_minute: Annotated[Count | None, _limit("Turns in any 60 seconds.")] = 10
    concurrent_turns: Annotated[Count | None, _limit("Turns that run or wait at once.")] = 2


class Total(Section, frozen=True, kw_only=True):
    """What all owners together may use, over all servers. A day is one of UTC."""

    usd_per_day: Annotated[Positive | None, _limit("Dollars in a day.")] = None
    tokens_per_day: Annotated[Count | None, _limit("Tokens in a day.")] = None


class PerTurn(Section, frozen=True, kw_only=True):
    """What one turn may use before it is denied another model request."""

    usd: Annotated[Positive | None, _limit("Dollars.")] = None
    tokens: Annotated[Count | None, _limit("Tokens.")] = None


class Retention(Section, frozen=True, kw_only=True):
    """When conversations are deleted, with their files."""

    idle_days: Annotated[Positive | None, _limit("Days without use, unless a run waits.")] = None
    max_days: Annotated[Positive | None, _limit("Days from the start. Facts go then too.")] = None


class Limits(Section, frozen=True, kw_only=True):
    """Caps on what is spent."""

    per_owner: Annotated[PerOwner, _limit("What one owner may use.")] = PerOwner()
    per_turn: Annotated[PerTurn, _limit("What one turn may use.")] = PerTurn()
    per_visitor: Annotated[PerVisitor, _limit("What one visitor may use.")] = PerVisitor()
    total: Annotated[Total, _limit("What all owners together may use.")] = Total()

    @property
    def counts_dollars(self) -> bool:
        days = self.per_owner, self.per_visitor, self.total
        return bool(self.per_turn.usd or any(day.usd_per_day for day in days))
