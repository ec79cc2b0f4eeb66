"""Counts a subprocess's tokens for each model, since a subagent's or a fallback has its price."""

from collections import defaultdict

from claude_agent_sdk import ResultMessage
from msgspec.structs import astuple

from holodeck.config import Agent
from holodeck.messages.exchange import OtherModelUsage
from holodeck.messages.values import TokenUsage

_OWN = ""
"""In place of the name of the agent's own model, which may be an alias such as `sonnet`."""


class Tally:
    """What has been reported of one subprocess. The CLI counts over its whole life."""

    def __init__(self, agent: Agent) -> None:
        self._own, self._fallback = agent.model.name, agent.claude.fallback_model
        self._reported = defaultdict[str, TokenUsage](TokenUsage)

    @property
    def has_tokens(self) -> bool:
        return any(usage.total_tokens for usage in self._reported.values())

    def streamed(self, model: str, usage: TokenUsage) -> TokenUsage:
        """Count a reply of the agent's own model, or of `claude.fallback_model`."""
        return self._report(self._known_name(model) or _OWN, usage)

    def unstreamed(self, result: ResultMessage) -> list[TokenUsage]:
        """Count the requests whose streams we do not get: subagents' and compaction's."""
        totals = defaultdict[str, TokenUsage](TokenUsage)
        counts = result.model_usage or {}
        is_own_missed = _OWN in self._reported and _OWN not in map(self._known_name, counts)
        for model, count in counts.items():
            name = self._known_name(model)
            cached, written = count["cacheReadInputTokens"], count["cacheCreationInputTokens"]
            prompt, completion = cached + written + count["inputTokens"], count["outputTokens"]
            # Where we cannot tell which of these is the agent's own, none may count twice.
            totals[(_OWN if is_own_missed else model) if name is None else name] += TokenUsage(
                prompt, completion, prompt + completion, cached, cache_write_tokens=written
            )
        rest = {name: _less(total, self._reported[name]) for name, total in totals.items()}
        return [self._report(name, usage) for name, usage in rest.items() if usage.total_tokens]

    def _known_name(self, model: str) -> str | None:
        named = [name for name in (self._own, self._fallback) if name and _is(name, model)]
        if not named:
            return None
        return _OWN if (closest := max(named, key=len)) == self._own else closest

    def _report(self, name: str, usage: TokenUsage) -> TokenUsage:
        self._reported[name] += usage
        return usage if name == _OWN else OtherModelUsage(*astuple(usage), model=name)


def _is(name: str, model: str) -> bool:
    return name.removesuffix("[1m]") in model


def _less(total: TokenUsage, part: TokenUsage) -> TokenUsage:
    prompt = max(total.prompt_tokens - part.prompt_tokens, 0)
    completion = max(total.completion_tokens - part.completion_tokens, 0)
    return TokenUsage(
        prompt,
        completion,
        prompt + completion,
        cached_tokens=max(total.cached_tokens - part.cached_tokens, 0),
        cache_write_tokens=max(total.cache_write_tokens - part.cache_write_tokens, 0),
    )
