"""What one turn has spent, and whether it may ask the model again."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from holodeck.config.limits import PerTurn
from holodeck.config.schema import Model
from holodeck.messages.errors import BudgetExceededError
from holodeck.messages.exchange import OtherModelUsage
from holodeck.messages.values import TokenUsage
from holodeck.messages.views import Usage
from holodeck.spend.ledger import Ledger
from holodeck.spend.prices import Prices

_CHARACTERS_A_TOKEN = 4


@dataclass
class TeamSpend:
    """What a turn and all its children have spent, as far as this process has seen."""

    total: Usage


class Meter:
    """Prices each model request of a turn, and charges it to the turn's owner.

    The ledger's limit on a turn holds for the whole `team`, and `own_limits` for this turn too.
    """

    def __init__(
        self,
        ledger: Ledger,
        prices: Prices,
        owner: str,
        earlier: Usage,
        team: TeamSpend | None = None,
        own_limits: PerTurn | None = None,
    ) -> None:
        self.total = earlier
        self._team = team
        self._own_limits = own_limits
        self._ledger = ledger
        self._prices = prices
        self._owner = owner
        self._unrecorded = Usage()

    async def add(self, model: Model, tokens: TokenUsage) -> None:
        if isinstance(tokens, OtherModelUsage):
            other = replace(model, name=tokens.model, price=None)
            # A model with no list price counts as the agent's, or it would pass every limit.
            model = other if await self._prices.cost(other, tokens) is not None else model
        usage = Usage(0, tokens, await self._prices.cost(model, tokens))
        self.total += usage
        self._unrecorded += usage
        if self._team:
            self._team.total += usage
        self._ledger.charge(self._owner, model.name, usage)
        if self._ledger.has_budget:
            await self._ledger.flush(self._owner)

    def include(self, usage: Usage) -> None:
        """Count what a child has spent, and has been charged for."""
        self.total += usage

    @property
    def of_team(self) -> Usage:
        # A child on another node, or from before a restart, shows only once it has come up.
        known = [self.total, self._team.total] if self._team else [self.total]
        return max(known, key=lambda usage: usage.tokens_used.total_tokens)

    async def add_estimate(self, model: Model, prompt: int, characters_written: int) -> None:
        """Count a request that its provider did not, or cancelling would make replies free."""
        written = math.ceil(characters_written / _CHARACTERS_A_TOKEN)
        await self.add(model, TokenUsage(prompt, written, prompt + written, estimated=True))

    def take_unrecorded(self) -> Usage:
        """What has been spent since this was last asked, for the journal."""
        usage, self._unrecorded = self._unrecorded, Usage()
        return usage

    async def check(self) -> None:
        """Raise if a limit forbids another model request."""
        _check(self._ledger.limits.per_turn, self.of_team)
        if self._own_limits:
            _check(self._own_limits, self.total)
        await self._ledger.check_budget(self._owner)


def _check(limits: PerTurn, total: Usage) -> None:
    for name, amount in [("usd", total.cost_usd or 0), ("tokens", total.tokens_used.total_tokens)]:
        if (most := getattr(limits, name)) and amount >= most:
            raise BudgetExceededError(
                f"This turn has reached the limit of {most:,} (limits.per_turn.{name})."
            )
