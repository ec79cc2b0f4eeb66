"""The routes by which operators read and act on everyone's conversations."""

from transports.http.operator import audit, sessions, takeover

__all__ = ["OPERATIONS"]

OPERATIONS = [*sessions.OPERATIONS, *takeover.OPERATIONS, *audit.OPERATIONS]
