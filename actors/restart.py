"""When a child that crashed may start again. The caller brings the clock."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class RestartPolicy:
    """The backoff doubles with each recent crash. At `limit` of them, nothing starts."""

    backoff: float = 0.1
    limit: int = 5
    window: float = 30.0
    """For how many seconds a crash counts as recent."""


@dataclass(slots=True)
class CrashHistory:
    policy: RestartPolicy
    _times: list[float] = field(default_factory=list)

    def record(self, now: float) -> None:
        self._times = [*self.recent(now), now]

    def recent(self, now: float) -> list[float]:
        return [time for time in self._times if now - time < self.policy.window]

    def delay(self, now: float) -> float | None:
        """Seconds until the child may start, or None while it is at the limit."""
        crashes = self.recent(now)
        if not crashes:
            return 0.0
        if len(crashes) >= self.policy.limit:
            return None
        return max(0.0, crashes[-1] + self.policy.backoff * 2.0 ** (len(crashes) - 1) - now)
