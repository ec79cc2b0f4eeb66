"""What anybody may be told of an error, as a customer or as a model that answers one."""

import logging

from holodeck.messages import errors

_PLAIN_WORDS = {
    errors.ContextOverflowError: "The conversation is too long for the model.",
    errors.MessageRejectedError: "The model does not take this message.",
    errors.ProviderUnavailableError: "The model is not available now.",
    errors.BackendTimeoutError: "The model did not answer in time.",
    errors.BackendError: "The agent could not finish its answer.",
    errors.StoreError: "The server cannot read or save conversations now.",
}

logger = logging.getLogger(__name__)


def plain_words(error: errors.HoloDeckError) -> str:
    """The message, unless the fault is the server's own, which can name keys and addresses."""
    if error.code in (errors.HoloDeckError.code, errors.ConfigError.code):
        return "The server failed unexpectedly. Its log has the cause."
    return next((s for kind, s in _PLAIN_WORDS.items() if isinstance(error, kind)), str(error))


def log_cause(what: str, error: errors.HoloDeckError) -> None:
    """Log what `plain_words` leaves out, so that the operator has it."""
    if plain_words(error) != str(error):
        logger.warning("%s failed with %s: %s", what, error.code, error)
