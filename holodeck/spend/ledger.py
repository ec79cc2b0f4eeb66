"""Counts what each owner spends, and holds them to `limits.per_owner` over all servers.

The fence on a day's journal makes a check and its entry one step. Under a budget, spend is stored
before the turn goes on. Otherwise nobody waits for it, and it is stored within a second.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import msgspec

from holodeck.config.limits import Limits, PerOwner
from holodeck.messages.errors import BudgetExceededError, RateLimitedError, StoreError
from holodeck.messages.views import Usage
from holodeck.spend.days import DAY, Day, day_key, index_rows, read_day
from holodeck.store import Batch, ConflictError, Store

FLUSH_INTERVAL = 1.0
_UNREPORTED = ""

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Account:
    """What this process has of an owner that the store has not."""

    charges: list[tuple[str, Usage]] = field(default_factory=list)
    open_turns: set[str] = field(default_factory=set)
    turns_changed: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0


class Ledger:
    """One agent's. `store` gives the store once the runtime is open."""

    def __init__(self, agent: str, limits: Limits, store: Callable[[], Store]) -> None:
        self.set_limits(limits)
        self._agent = agent
        self._store = store
        self._accounts: dict[str, _Account] = {}
        self._updates: set[asyncio.Task[None]] = set()

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits
        self.is_binding = limits.per_owner != PerOwner()
        self.has_budget = bool(limits.per_owner.usd_per_day or limits.per_owner.tokens_per_day)

    def charge(self, owner: str, model: str, usage: Usage) -> None:
        self._account(owner).charges.append((model, usage))

    def charge_unreported(self, owner: str, estimate: Usage) -> None:
        self.charge(owner, _UNREPORTED, estimate)

    def hold(self, owner: str, turn_id: str) -> None:
        """Count a turn as open, whatever the limits say."""
        if self.limits.per_owner.concurrent_turns:
            account = self._account(owner)
            account.turns_changed |= turn_id not in account.open_turns
            account.open_turns.add(turn_id)

    def release(self, owner: str, turn_id: str) -> None:
        if (account := self._accounts.get(owner)) and turn_id in account.open_turns:
            account.open_turns.remove(turn_id)
            account.turns_changed = True

    async def admit(self, owner: str, turn_id: str) -> None:
        """Raise if the owner may not start a turn. If they may, it counts until it is released."""
        limits = self.limits.per_owner

        async def enter(day: Day) -> bool:
            self._check_budget(day)
            now = time.time()
            day.starts = {turn: at for turn, at in day.starts.items() if at > now - 60}
            if (most := limits.turns_per_minute) and len(day.starts.keys() - {turn_id}) >= most:
                wait = sorted(day.starts.values())[-most] + 60 - now
                raise RateLimitedError(_reached(most, "turns_per_minute"), retry_after=wait)
            if most := limits.concurrent_turns:
                await self._drop_dead(day)
                if len(day.running.keys() - {turn_id}) >= most:
                    raise RateLimitedError(_reached(most, "concurrent_turns"), retry_after=1)
                day.running[turn_id] = self._store().presence.me
            if limits.turns_per_minute:
                day.starts[turn_id] = now
            return bool(limits.turns_per_minute or limits.concurrent_turns)

        if self.is_binding:
            await self._update(owner, enter, admitted=turn_id)

    async def check_budget(self, owner: str) -> None:
        """Raise if the owner's day is spent."""

        async def check(day: Day) -> bool:
            self._check_budget(day)
            return False

        if self.has_budget:
            await self._update(owner, check)

    async def flush(self, owner: str | None = None) -> None:
        """Store what is owed. What the store refuses is kept for the next time."""
        owing = [
            name
            for name in (self._accounts if owner is None else self._accounts.keys() & {owner})
            if self._accounts[name].charges or self._accounts[name].turns_changed
        ]
        for outcome in await asyncio.gather(*map(self._update, owing), return_exceptions=True):
            if isinstance(outcome, StoreError):
                log.debug("Spend could not be stored yet: %s", outcome)
            elif outcome:
                raise outcome

    async def run(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_INTERVAL)
            await self.flush()

    async def close(self) -> None:
        await asyncio.gather(*self._updates, return_exceptions=True)
        await self.flush()

    def _account(self, owner: str) -> _Account:
        return self._accounts.get(owner) or self._accounts.setdefault(owner, _Account())

    async def _update(
        self,
        owner: str,
        change: Callable[[Day], Awaitable[bool]] | None = None,
        admitted: str | None = None,
    ) -> None:
        """A write that was cancelled halfway could be stored and still be owed, so none is."""
        account = self._account(owner)
        account.users += 1

        async def update() -> None:
            try:
                async with account.lock:
                    while not await self._try_update(owner, account, change):
                        pass
                    if admitted and self.limits.per_owner.concurrent_turns:
                        account.open_turns.add(admitted)
            finally:
                account.users -= 1
                owes = account.charges or account.turns_changed
                if not (account.users or account.open_turns or owes):
                    del self._accounts[owner]

        self._updates.add(task := asyncio.create_task(update(), name="holodeck-spend"))
        task.add_done_callback(self._forget)
        await asyncio.shield(task)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._updates.discard(task)
        if not task.cancelled():
            task.exception()  # Its caller may have gone.

    async def _try_update(
        self, owner: str, account: _Account, change: Callable[[Day], Awaitable[bool]] | None
    ) -> bool:
        """Add what is owed to the stored day, and apply `change`, which says if it changed any."""
        store, now = self._store(), time.time()
        seq, day = await read_day(store, key := day_key(self._agent, owner, now))
        if not seq and self.is_binding:
            _, yesterday = await read_day(store, day_key(self._agent, owner, now - DAY))
            day = Day(starts=yesterday.starts, running=yesterday.running)
        charges, turns, me = list(account.charges), set(account.open_turns), store.presence.me
        for model, usage in charges:
            if model == _UNREPORTED:
                day.unreported += usage
            else:
                day.models[model] = day.models.get(model, Usage()) + usage
        others = {turn: process for turn, process in day.running.items() if process != me}
        day.running = others | dict.fromkeys(turns, me)
        if (change and await change(day)) or charges or account.turns_changed:
            batch = Batch(
                msgspec.json.encode(day), "", now, add_rows=() if seq else index_rows(key)
            )
            try:
                await store.append(key, seq, batch)
            except ConflictError:
                return False
            del account.charges[: len(charges)]
            account.turns_changed = account.open_turns != turns
        return True

    async def _drop_dead(self, day: Day) -> None:
        presence = self._store().presence
        for process in set(day.running.values()) - {presence.me}:
            if not await presence.is_alive(process):
                day.running = {turn: by for turn, by in day.running.items() if by != process}

    def _check_budget(self, day: Day) -> None:
        limits, lines = self.limits.per_owner, [*day.models.values(), day.unreported]
        spent = {
            "usd_per_day": math.fsum(line.cost_usd or 0 for line in lines),
            "tokens_per_day": sum(line.tokens_used.total_tokens for line in lines),
        }
        for name, amount in spent.items():
            if (most := getattr(limits, name)) and amount >= most:
                raise BudgetExceededError(
                    f"{_reached(most, name)} It starts anew at midnight, UTC.",
                    retriable=True,
                    retry_after=DAY - time.time() % DAY,
                )


def _reached(most: float, name: str) -> str:
    return f"You have reached the limit of {most:,} (limits.per_owner.{name})."
