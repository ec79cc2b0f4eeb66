"""How the parts of a conversation read in the terminal, whether live or from the store."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from holodeck import FinishReason, ToolSuspended, TurnEnded, TurnRecord
from transports.cli.safe_text import safe

MAX_TOOL_OUTPUT = 5000
YOU = Text("You:", "bold green")
AGENT = Text("Agent:", "bold magenta")
OUTCOME_UNKNOWN = "outcome unknown"
NOT_WHOLE: dict[FinishReason | None, str] = {
    "length": "The reply was cut off at the limit of tokens. Raise model.max_tokens for more.",
    "refusal": "The model refused to answer, or its provider stopped the reply.",
}

_RECAP_MESSAGES = 2
_RECAP_LENGTH = 300


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cut(text: str) -> str:
    more = len(text) - MAX_TOOL_OUTPUT
    return f"{text[:MAX_TOOL_OUTPUT]}… ({count(more, 'more character')})" if more > 0 else text


def tool_line(name: str, status: str, duration: float | None = None) -> Text:
    colour = {"success": "green", "error": "red"}.get(status, "yellow")
    took = "" if duration is None else f" ({duration:.1f}s)"
    return Text.assemble(
        ("[Tool] ", "dim"), (_exact(name), "cyan"), (" → ", "dim"), (status, colour), (took, "dim")
    )


def tool_details(arguments: dict[str, Any], result: str | None) -> list[Text]:
    details = {"Parameters": _exact(json.dumps(arguments, ensure_ascii=False)), "Result": result}
    return [
        Text(f"  {label}: " + safe(cut(text)).replace("\n", "\n    "), "dim")
        for label, text in details.items()
        if text is not None
    ]


def reasoning(text: str, *, first: bool = True) -> Text:
    lines = safe(text).strip().replace("\n", "\n  ")
    return Text(f"{'Reasoning: ' if first else '  '}{lines}", "dim italic")


def approval_request(call: ToolSuspended) -> list[Text]:
    """The whole call, since what is approved must be what was seen."""
    lines = json.dumps(call.arguments, indent=2, ensure_ascii=False).split("\n")
    arguments = [Text(_exact(line)) for line in lines[1:-1]] or [Text("  (no arguments)", "dim")]
    return [tool_line(call.name, "needs approval"), *arguments]


def cost(ended: TurnEnded) -> str:
    used = ended.tokens_used
    cached = f" with {used.cached_tokens:,} cached" if used.cached_tokens else ""
    reasoned = f" with {used.reasoning_tokens:,} of reasoning" if used.reasoning_tokens else ""
    return (
        f"{count(used.total_tokens, 'token')} ({used.prompt_tokens:,} in{cached}, "
        f"{used.completion_tokens:,} out{reasoned}), {ended.execution_time:.1f}s"
    )


def recap(turns: Sequence[TurnRecord]) -> Iterator[Text]:
    """The last few exchanges, a line or two of each."""
    starts = [number for number, turn in enumerate(turns) if turn.message]
    for turn in turns[min(starts[-_RECAP_MESSAGES:], default=0) :]:
        if turn.message:
            yield Text(f"  You said: {_brief(turn.message.content)}", "dim")
        if said := " ".join(reply.content for reply in turn.replies).strip():
            yield Text(f"  It replied: {_brief(said)}", "dim")
        if turn.status not in ("completed", "suspended"):
            yield Text(f"  ({turn.status})", "dim")
        elif turn.finish_reason in NOT_WHOLE:
            yield Text(f"  ({'cut off' if turn.finish_reason == 'length' else 'refused'})", "dim")
        calls = (call for reply in turn.replies for call in reply.tool_calls)
        yield from (tool_line(call.name, OUTCOME_UNKNOWN) for call in calls if call.outcome_unknown)


def unfinished(turn: TurnRecord) -> str:
    return (
        f"Finishing the turn for: {_brief(turn.message.content) if turn.message else 'your answer'}"
    )


def whole(turns: Sequence[TurnRecord], *, verbose: bool = False) -> Iterator[Text]:
    """Every message, call and result, as it was written."""
    for turn in turns:
        if turn.message:
            yield Text()
            yield Text.assemble(YOU, " ", safe(turn.message.content))
            yield from (Text(f"  Attached: {safe(f.name)}", "dim") for f in turn.message.files)
        for reply in turn.replies:
            if verbose and reply.reasoning.strip():
                yield reasoning(reply.reasoning)
            if reply.content.strip():
                yield Text.assemble(AGENT, " ", safe(reply.content).strip())
            for call in reply.tool_calls:
                yield tool_line(call.name, OUTCOME_UNKNOWN if call.outcome_unknown else call.status)
                yield from tool_details(call.arguments, call.result)
        if turn.status not in ("completed", "suspended"):
            cause = f": {safe(turn.failure.message)}" if turn.failure else ""
            yield Text(f"({turn.status}{cause})", "yellow")
        elif turn.finish_reason in NOT_WHOLE:
            yield Text(f"({NOT_WHOLE[turn.finish_reason]})", "yellow")


def _brief(text: str) -> str:
    line = " ".join(safe(text).split())
    half = _RECAP_LENGTH // 2
    return line if len(line) <= _RECAP_LENGTH else f"{line[:half]} … {line[-half:]}"


def _exact(line: str) -> str:
    """The line with what cannot be seen spelled out, as JSON would escape it."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in line)
