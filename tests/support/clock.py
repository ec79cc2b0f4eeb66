"""A wall clock that a test can set, and that goes on running from there."""

import time


class Clock:
    def __init__(self, monkeypatch):
        self._real, self._ahead = time.time, 0
        monkeypatch.setattr(time, "time", lambda: self._real() + self._ahead)

    def skip(self, seconds):
        self._ahead += seconds

    def set(self, now):
        self._ahead = now - self._real()
