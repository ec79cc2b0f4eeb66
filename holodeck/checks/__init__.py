"""Finds what would stop an agent, before a user does. Only `__all__` is public."""

from holodeck.checks.offline import check_agent

__all__ = ["check_agent"]
