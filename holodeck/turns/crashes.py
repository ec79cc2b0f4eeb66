"""The record of crashed subprocesses: who may restart, when, and what health says."""

import time

from actors import CrashHistory, RestartPolicy
from holodeck.messages.errors import BackendSessionError
from holodeck.store import Key

DEGRADED_AFTER = 3
"""Crashes in a row, with no turn completed between them in any session."""


class CrashBook:
    """Applies the restart policy to each session, even across its actor's sleep."""

    def __init__(self, policy: RestartPolicy) -> None:
        self._policy = policy
        self._histories: dict[Key, CrashHistory] = {}
        self._in_a_row = 0
        self.restarts = 0

    def record(self, key: Key) -> None:
        now = time.monotonic()
        self._histories = {k: past for k, past in self._histories.items() if past.recent(now)}
        self._histories.setdefault(key, CrashHistory(self._policy)).record(now)
        self._in_a_row += 1

    def forgive(self, key: Key) -> None:
        """The session has completed a turn."""
        self._histories.pop(key, None)
        self._in_a_row = 0

    def backoff(self, key: Key) -> float:
        """Seconds until the session may open a backend session. Raises at the restart limit."""
        if not (history := self._histories.get(key)):
            return 0.0
        if (delay := history.delay(time.monotonic())) is None:
            raise BackendSessionError(
                f"Claude Agent SDK subprocess terminated unexpectedly {self._policy.limit} times "
                f"within {self._policy.window:g} s, and is not restarted for now.",
                retriable=True,
            )
        self.restarts += 1
        return delay

    def diagnostics(self) -> list[str]:
        if self._in_a_row < DEGRADED_AFTER:
            return []
        return [f"The backend's subprocess has crashed {self._in_a_row} times in a row."]
