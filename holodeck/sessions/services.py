"""What all the sessions of a runtime share."""

from dataclasses import dataclass, field

from holodeck.backends.models import Models
from holodeck.journal.next_step import Policy
from holodeck.sessions.callbacks import Callbacks
from holodeck.sessions.crashes import CrashBook
from holodeck.sessions.live_turn import LiveTurn
from holodeck.spend.ledger import Ledger
from holodeck.spend.prices import Prices
from holodeck.telemetry import Telemetry


@dataclass(frozen=True, slots=True)
class Services:
    models: Models
    callbacks: Callbacks
    telemetry: Telemetry
    policy: Policy
    crashes: CrashBook
    ledger: Ledger
    prices: Prices = field(default_factory=Prices)
    running: set[LiveTurn] = field(default_factory=set)
    """The turns that have begun and not ended, for health to look at."""
