"""Finds what would stop an agent, before a user does. Only `__all__` is public."""

from holodeck.checks.live import Finding, check_live
from holodeck.checks.offline import check_agent

__all__ = ["Finding", "check_agent", "check_live"]
