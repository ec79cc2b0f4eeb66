"""What a client is told of a failure. The cause of the server's own faults is not for customers."""

import logging
from contextvars import ContextVar

from holodeck import HoloDeckError
from holodeck.hosting import log_cause, plain_words, storable

_LONGEST_MESSAGE = 2000
"""A message may quote what the client sent, at any length."""

caller_sees_causes = ContextVar("caller_sees_causes", default=False)
"""Set for the request of an admin or the operator. A stream and an MCP call inherit it."""

logger = logging.getLogger(__name__)


def reported(error: Exception) -> HoloDeckError:
    """Log a failure that is the server's own, and give the error with which to answer."""
    if not isinstance(error, HoloDeckError):
        logger.error("A request failed unexpectedly.", exc_info=error)
        return HoloDeckError("The server failed unexpectedly. Its log has the cause.")
    log_cause("A request", error)
    return error


def client_message(error: HoloDeckError) -> str:
    """The only form in which an error's text leaves the server."""
    text = str(error) if caller_sees_causes.get() else plain_words(error)
    return storable(text[:_LONGEST_MESSAGE])
