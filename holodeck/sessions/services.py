"""What all the sessions of a runtime share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from holodeck.backends.models import Models
from holodeck.journal.next_step import Policy
from holodeck.messages.commands import Host
from holodeck.sessions.callbacks import Callbacks
from holodeck.sessions.crashes import CrashBook
from holodeck.sessions.live_turn import LiveTurn
from holodeck.sessions.members import Members
from holodeck.sessions.recall import Recall
from holodeck.spend.ledger import Ledger
from holodeck.spend.meter import TeamSpend
from holodeck.spend.prices import Prices
from holodeck.telemetry import Telemetry


@dataclass(slots=True)
class Services:
    """A reload replaces `members` and `recall`."""

    callbacks: Callbacks
    telemetry: Telemetry
    crashes: CrashBook
    ledger: Ledger
    members: Members
    host: Callable[[], Host]
    """For a session's calls to its children."""
    recall: Recall
    team_spend: WeakValueDictionary[str, TeamSpend] = field(default_factory=WeakValueDictionary)
    """By the turn at the top."""
    prices: Prices = field(default_factory=Prices)
    running: set[LiveTurn] = field(default_factory=set)
    """The turns that have begun and not ended, for health to look at."""

    @property
    def models(self) -> Models:
        return self.members.top.models

    @property
    def policy(self) -> Policy:
        return self.members.top.policy
