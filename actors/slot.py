"""A child's side of its slot, for children that wait on one another.

If a child kept its slot while it waited for another that needs one, a full supervisor would be
stuck. So it offers the slot, gives it up when it is needed, and asks for one before it works again.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from actors.actor import Ref

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True, slots=True)
class WantSlot(Generic[K]):
    key: K


@dataclass(frozen=True, slots=True)
class OfferSlot(Generic[K]):
    key: K


@dataclass(frozen=True, slots=True)
class ReturnSlot(Generic[K]):
    key: K


class SlotGranted:
    """To a child: it may work. It passes this on to its `Slot`."""


class SlotNeeded:
    """To a child that has offered its slot: give it up, if it is still spare."""


class Slot(Generic[K]):
    """A child's right to work."""

    __slots__ = ("_is_wanted", "_key", "_supervisor", "is_held")

    def __init__(self, supervisor: Ref[Any], key: K, *, is_held: bool) -> None:
        self.is_held = is_held
        self._supervisor = supervisor
        self._key = key
        self._is_wanted = False

    def want(self) -> None:
        """Join the queue for one. The answer is `SlotGranted`."""
        if not (self.is_held or self._is_wanted):
            self._is_wanted = True
            self._supervisor.tell(WantSlot(self._key))

    def on_granted(self) -> None:
        self.is_held, self._is_wanted = True, False

    def offer(self) -> None:
        """The answer, should there be a shortage, is `SlotNeeded`."""
        self._supervisor.tell(OfferSlot(self._key))

    def give_up(self) -> None:
        if self.is_held:
            self.is_held = False
            self._supervisor.tell(ReturnSlot(self._key))
