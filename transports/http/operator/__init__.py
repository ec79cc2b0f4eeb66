"""The routes by which operators read and act on everyone's conversations."""

from transports.http.operator import audit, sessions

__all__ = ["OPERATIONS"]

OPERATIONS = [*sessions.OPERATIONS, *audit.OPERATIONS]
