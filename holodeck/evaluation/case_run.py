"""Runs one test case: its turns in one unsaved session, each checked as soon as it has ended."""

import re
import time
from collections.abc import Collection, Sequence
from secrets import token_hex
from typing import Any

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from holodeck.config import Agent, redact
from holodeck.config.cases import Case, Turn
from holodeck.evaluation.case_files import message_of
from holodeck.evaluation.expected_tools import check_tool
from holodeck.evaluation.grading import GraderContext, ToolInvocation
from holodeck.evaluation.metrics import Scorer
from holodeck.evaluation.results import CaseResult, Check, TurnResult, status_of
from holodeck.handles import Session
from holodeck.messages.errors import HoloDeckError
from holodeck.messages.values import FinishReason, ToolCall, storable
from holodeck.runtime import Runtime

# How the built-in retrieval tools head each passage of a result.
_NEXT_PASSAGE = re.compile(r"\n\n(?=\[\d+\] .* \(score -?\d\.\d\d\)\n)")
_NOT_WHOLE: dict[FinishReason | None, Check] = {
    "length": Check("reply", "cut reply", "failed", "It reached the limit, model.max_tokens."),
    # A case may be there to see the model refuse, so its own checks decide.
    "refusal": Check("reply", "refusal", "reported", "The model or its provider refused."),
}


class Bench(Struct, frozen=True):
    """What the cases of one run share."""

    runtime: Runtime
    scorer: Scorer
    retrieval_tools: Collection[str]
    timeout: float | None


async def run_case(bench: Bench, name: str, case: Case) -> CaseResult:
    started = time.monotonic()
    # Cases run side by side, so none may find what another has kept in an owner's memory.
    team = (bench.runtime.agent, *bench.runtime.agent.team.values())
    remembers = any(tool.type == "memory" for agent in team for tool in agent.tools)
    owner = f"case-{token_hex(4)}" if remembers else "default"
    session = bench.runtime.session(owner=owner, persist=False, attended=False)
    results: list[TurnResult] = []
    earlier: list[GraderContext] = []
    calls: list[ToolInvocation] = []
    turns = _turns(case)
    for index, turn in enumerate(turns):
        result = await _send(bench, session, turn)
        if result.error is not None:
            results.append(result)
            break
        calls += result.tool_calls
        context = GraderContext(
            turn.input,
            result.response,
            turn.ground_truth,
            result.tool_calls,
            turn.retrieval_context or _retrieved(calls, bench.retrieval_tools) or None,
            index,
            name,
            turn.turn_config,
            result.parsed,
        )
        checks = [_NOT_WHOLE[result.finish_reason]] if result.finish_reason in _NOT_WHOLE else []
        checks += [check_tool(expected, result.tool_calls) for expected in turn.expected_tools]
        if case.turns and index == len(turns) - 1:
            checks += [check_tool(expected, calls) for expected in case.expected_tools]
        checks += await _metrics(bench, case, turn, context, earlier)
        results.append(replace(result, checks=tuple(checks)))
        earlier.append(context)
    # If the run is interrupted instead, closing the runtime does this.
    await session.delete()
    seconds = round(time.monotonic() - started, 3)
    outcome = CaseResult(name, status_of(results), seconds, tuple(results))
    # The other cases hold no secret of this one's, and would make each redaction slower.
    agent = replace(bench.runtime.agent, test_cases=(case,))
    return msgspec.convert(_redacted(msgspec.to_builtins(outcome), agent), CaseResult)


def _turns(case: Case) -> list[Turn]:
    """The turns, with what the case says for the conversation as a whole handed down."""
    if not case.turns:
        return [case]
    turns = [
        replace(
            turn,
            retrieval_context=turn.retrieval_context or case.retrieval_context,
            turn_config=case.turn_config | turn.turn_config,
        )
        for turn in case.turns
    ]
    turns[0] = replace(turns[0], files=case.files + turns[0].files)
    if turns[-1].ground_truth is None:
        turns[-1] = replace(turns[-1], ground_truth=case.ground_truth)
    return turns


async def _send(bench: Bench, session: Session, turn: Turn) -> TurnResult:
    result = TurnResult(turn.input, turn.ground_truth)
    try:
        message, files = await message_of(turn, bench.runtime.agent)
        running = await session.submit(message, files=files)
    except HoloDeckError as error:
        return replace(result, error=str(error))
    with anyio.move_on_after(bench.timeout):
        try:
            reply = await running.result()
        except HoloDeckError as error:
            return await _unfinished(result, session, str(error))
        calls = _invocations(reply.tool_calls)
        return replace(
            result,
            response=reply.content,
            tool_calls=calls,
            tokens_used=reply.tokens_used,
            finish_reason=reply.finish_reason,
            reasoning=reply.reasoning,
            parsed=reply.parsed,
            cost_usd=reply.cost_usd,
            model=reply.model,
        )
    await running.cancel()
    return await _unfinished(result, session, f"The turn took more than {bench.timeout:g} s.")


async def _unfinished(result: TurnResult, session: Session, error: str) -> TurnResult:
    """What a turn said and called before it failed often shows why it did."""
    transcript = await session.transcript(file_contents=False)
    if not (transcript and transcript.turns):
        return replace(result, error=error)
    turn = transcript.turns[-1]
    return replace(
        result,
        response="".join(reply.content for reply in turn.replies),
        tool_calls=_invocations([call for reply in turn.replies for call in reply.tool_calls]),
        tokens_used=turn.tokens_used,
        cost_usd=turn.cost_usd,
        model=turn.model,
        error=error,
    )


def _invocations(calls: Sequence[ToolCall]) -> tuple[ToolInvocation, ...]:
    return tuple(
        ToolInvocation(call.name, call.arguments, call.result, call.status != "success")
        for call in calls
    )


def _retrieved(calls: Sequence[ToolInvocation], tools: Collection[str]) -> tuple[str, ...]:
    results = (call.result for call in calls if call.name in tools and not call.is_error)
    passages = (passage for result in results if result for passage in _NEXT_PASSAGE.split(result))
    return tuple(dict.fromkeys(passages))


async def _metrics(
    bench: Bench, case: Case, turn: Turn, context: GraderContext, earlier: Sequence[GraderContext]
) -> list[Check]:
    levels = turn.evaluations, case.evaluations, bench.runtime.agent.evaluations.metrics
    metrics = next(level for level in levels if level is not None)
    return [
        await bench.scorer.check(metric, context, earlier, inherited=turn.evaluations is None)
        for metric in metrics
        if metric.enabled
    ]


def _redacted(value: Any, agent: Agent) -> Any:
    match value:
        case str():
            return redact(agent, storable(value))
        case dict():
            return {storable(str(key)): _redacted(item, agent) for key, item in value.items()}
        case list() | tuple():
            return [_redacted(item, agent) for item in value]
    return value
