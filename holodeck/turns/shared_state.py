"""A conversation's state, as the one dict that an attempt's tools read and change."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec

from holodeck.journal.conversation import is_same_state
from holodeck.messages.errors import HoloDeckError, InvalidRequestError, TooLargeError
from holodeck.messages.values import MAX_NESTING, nests_too_deeply

MAX_STATE_BYTES = 1 << 20

State = dict[str, Any]
logger = logging.getLogger(__name__)


class SharedState:
    """Calls that run side by side see each other's changes, so that none overwrites another's."""

    def __init__(self, stored: Callable[[], State]) -> None:
        self._stored = stored

    @cached_property
    def live(self) -> State:
        return storable_state(self._stored())

    def settle(self, result: str, screen: Callable[[State], State]) -> tuple[str, State | None]:
        """As a call ends: its result, and the state to store with that, if it has changed."""
        if "live" not in vars(self):
            return result, None
        try:
            if is_same_state(made := storable_state(self.live), self._stored()):
                return result, None
            now = screen(made)
            # Another call may be at work on the entries that have not changed.
            for key in made.keys() - now.keys():
                self.live.pop(key, None)
            changed = {key: new for key, new in now.items() if key not in made or made[key] != new}
            self.live.update(storable_state(changed))
        except HoloDeckError as error:
            logger.warning("A tool's change was not kept. %s", error)
            self.live.clear()
            self.live.update(storable_state(self._stored()))
            # It is no error, or the model would repeat what the call has done besides.
            return f"{result}\n[The change to the state was not kept. {error}]", None
        return result, None if is_same_state(now, self._stored()) else now


def storable_state(state: object) -> State:
    """A copy as the journal will give it back."""
    try:
        encoded = msgspec.json.encode(state)
        if len(encoded) > MAX_STATE_BYTES:
            raise TooLargeError(f"The state takes over {MAX_STATE_BYTES >> 20} MB as JSON.")
        copy = msgspec.json.decode(encoded, type=State)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"The state is not a JSON object: {error}") from None
    if nests_too_deeply(copy):
        raise InvalidRequestError(f"The state nests over {MAX_NESTING} deep.")
    return copy
