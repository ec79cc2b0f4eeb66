"""Logs what users' code and other servers say, without secrets or what people wrote."""

import logging
import os
import re
import traceback
from pathlib import Path

from holodeck.config import Agent, redact
from holodeck.config.secrets import mask
from holodeck.tools.caller_headers import token_forms

_OUR_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_LONGEST_PART = 2000
_CONTROLS = re.compile(r"\x1b\[[\d;]{0,30}m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""A colour goes whole. Any other escape sequence is left as harmless text."""


def loggable(agent: Agent, text: str) -> str:
    """The text without secrets, or anything that would steer a terminal."""
    return redact(agent, mask(_CONTROLS.sub("", text), token_forms()))


def log_failure(logger: logging.Logger, what: str, error: BaseException, agent: Agent) -> None:
    """Warn of an exception by its type and its place.

    Its text often quotes what a user gave, such as a card's number, so only a debug log has that.
    """
    if logger.isEnabledFor(logging.DEBUG):
        parts = traceback.format_exception(error)
    else:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(_OUR_FOLDER)]
        parts = [f'  File "{f.filename}", line {f.lineno}, in {f.name}\n' for f in theirs or frames]
        parts.append(f"{_types(error)}. Its text is shown with --debug.")
    # With `exc_info`, a handler would print the text, and the secrets in it.
    trace = "".join(loggable(agent, part)[:_LONGEST_PART] for part in parts)
    logger.warning("%s failed.\n%s", what, trace.rstrip())


def _types(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return ", ".join(map(_types, error.exceptions))
    return type(error).__name__
