"""Sorts the ways in which the CLI reports a failed turn into our errors."""

import re

from claude_agent_sdk import ResultMessage

from holodeck.config import Agent, redact
from holodeck.config.schema import CLAUDE_MAX_TURNS
from holodeck.messages.errors import (
    BackendError,
    BackendSessionError,
    BrokenReplyError,
    ContextOverflowError,
    MessageRejectedError,
    ProviderUnavailableError,
)
from holodeck.providers.failures import RejectionError, silence

_PREAMBLE = re.compile(r"^API Error: (\d{3} |Request rejected \(\d{3}\) · )?")
_TIMED_OUT = re.compile(r"idle timeout|stalled|stopped arriving|timed out", re.IGNORECASE)


def over_budget(agent: Agent) -> BackendSessionError:
    return BackendSessionError(
        "This conversation has spent its budget "
        f"(claude.max_budget_usd is {agent.claude.max_budget_usd:g})."
    )


def broken_reply(agent: Agent, reason: str = "") -> BackendError:
    if _TIMED_OUT.search(reason):
        return silence(agent)
    # Of an error inside a stream, the CLI passes on the message alone.
    reason = _PREAMBLE.sub("", reason)
    error = RejectionError(None, reason).error(agent.model, agent)
    if not error.retriable:
        return error
    cause = f" ({reason.rstrip('.')})" if reason else ""
    return BrokenReplyError(
        redact(agent, f"The model's stream stopped before its reply was complete{cause}.")
    )


def unavailable(agent: Agent, status: int | None) -> BackendSessionError:
    """For a request that the CLI is about to retry, of which it tells only the status."""
    if status is None:
        return ProviderUnavailableError("anthropic cannot be reached.")
    return RejectionError(status, "Overloaded" if status == 529 else "").error(agent.model, agent)


def rejection(result: ResultMessage) -> RejectionError | None:
    """What the provider said, if it answered with an error."""
    status = result.api_error_status
    return RejectionError(status, _reason(result)) if result.is_error and status else None


def failure(agent: Agent, result: ResultMessage, *, in_reply: bool) -> BackendError | None:
    """`in_reply` says that the last request's stream had begun."""
    if result.subtype == "error_max_budget_usd":
        return over_budget(agent)
    if result.subtype == "error_max_turns":
        limit = agent.claude.max_turns or CLAUDE_MAX_TURNS
        return BackendSessionError(
            f"The model was still calling tools after {limit} rounds (claude.max_turns)."
        )
    if not result.is_error:
        return None
    reason = redact(agent, _reason(result))
    if result.terminal_reason in ("prompt_too_long", "blocking_limit", "rapid_refill_breaker"):
        return ContextOverflowError(f"The request does not fit the model's context. {reason}")
    if result.terminal_reason == "image_error":
        return MessageRejectedError(f"anthropic refuses an image, or the request's size. {reason}")
    if rejected := rejection(result):
        return rejected.error(agent.model, agent)
    if result.terminal_reason != "api_error":
        return BackendSessionError(reason)
    if in_reply:
        return broken_reply(agent, reason)
    return ProviderUnavailableError(f"anthropic cannot be reached: {reason}")


def _reason(result: ResultMessage) -> str:
    return _PREAMBLE.sub("", "; ".join(result.errors or ()) or result.result or result.subtype)
