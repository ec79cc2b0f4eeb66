"""Runs one test case: its turns in one unsaved session, each checked as soon as it has ended."""

import re
import time
from collections.abc import Iterable, Sequence
from functools import partial
from secrets import token_hex

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from ulid import ULID

from holodeck.config.cases import Case, Turn
from holodeck.evaluation.case_turn import play
from holodeck.evaluation.expectations import check_expectations
from holodeck.evaluation.grading import GraderContext, ToolInvocation
from holodeck.evaluation.metrics import Scorer, reads_truth
from holodeck.evaluation.redaction import redacted
from holodeck.evaluation.results import CaseResult, Check, TurnResult, status_of
from holodeck.evaluation.tool_names import ToolNames
from holodeck.evaluation.vetting import metrics_for
from holodeck.messages.keys import family_of
from holodeck.messages.values import FinishReason
from holodeck.recordings.tape import share_tape
from holodeck.runtime import Runtime
from holodeck.tools.retrieval.search import NOTHING_FOUND

# How the built-in retrieval tools head each passage of a result.
_NEXT_PASSAGE = re.compile(r"\n\n(?=\[\d+\] .* \(score -?\d\.\d\d\)\n)")
_NOT_WHOLE: dict[FinishReason | None, Check] = {
    "length": Check("reply", "cut reply", "failed", "It reached the limit, model.max_tokens."),
    # A case may be there to see the model refuse, so its own checks decide.
    "refusal": Check("reply", "refusal", "reported", "The model or its provider refused."),
}
_BLOCKED = Check("reply", "refusal", "reported", "A hook blocked the message or the reply.")
_UNCHECKED = Check("reply", "every check", "error", "Each was skipped, or has no threshold.")
_UNREAD = Check("reply", "ground_truth", "error", "Each metric that reads it was skipped.")
UNSCORED = Check("reply", "every metric", "error", "Each was skipped, so no reply was scored.")


class Bench(Struct, frozen=True):
    """What the cases of one run share."""

    runtime: Runtime
    scorer: Scorer
    retrieval_tools: set[str]
    names: ToolNames
    timeout: float | None


async def run_case(bench: Bench, name: str, case: Case) -> CaseResult:
    started = time.monotonic()
    # Cases run side by side, so none may find what another has kept in an owner's memory.
    team = (bench.runtime.agent, *bench.runtime.agent.team.values())
    remembers = any(tool.type == "memory" for agent in team for tool in agent.tools)
    owner = case.owner or (f"case-{token_hex(4)}" if remembers else "default")
    session = partial(
        bench.runtime.session, str(ULID()), owner=owner, roles=case.roles, persist=False
    )
    share_tape(family_of(session()._key))
    results: list[TurnResult] = []
    earlier: list[GraderContext] = []
    calls: list[ToolInvocation] = []
    turns = _turns(case)
    for index, turn in enumerate(turns):
        asker = session(attended=turn.approve is not None)
        result = await play(bench.runtime, asker, turn, bench.names, bench.timeout)
        if result.error is not None:
            results.append(result)
            break
        calls += result.tool_calls
        context = GraderContext(
            turn.input,
            result.response,
            turn.ground_truth,
            result.tool_calls,
            turn.retrieval_context or _retrieved(calls, bench) or None,
            index,
            name,
            turn.turn_config,
            result.parsed,
            tuple([await bench.runtime.file(file.id, owner=owner) for file in result.files]),
        )
        remark = _BLOCKED if result.blocked else _NOT_WHOLE.get(result.finish_reason)
        checks = [remark] if remark and not (result.blocked and turn.blocked) else []
        checks += check_expectations(turn, [result], bench.names)
        if case.turns and index == len(turns) - 1:
            checks += check_expectations(case, [*results, result], bench.names)
        checks += await _metrics(bench, case, turn, context, earlier)
        results.append(replace(result, checks=tuple(checks)))
        earlier.append(context)
    # If the run is interrupted instead, closing the runtime does this.
    await session().delete()
    seconds = round(time.monotonic() - started, 3)
    outcome = CaseResult(name, status_of(results), seconds, tuple(results))
    if outcome.status == "passed" and (gap := _unproven(case, outcome)):
        outcome = outcome.with_check(gap)
    # The other cases hold no secret of this one's, and would make each redaction slower.
    agent = replace(bench.runtime.agent, test_cases=(case,))
    return msgspec.convert(redacted(msgspec.to_builtins(outcome), agent), CaseResult)


def _turns(case: Case) -> list[Turn]:
    """The turns, with what the case says for the conversation as a whole handed down."""
    if not case.turns:
        return [case]
    turns = [
        replace(
            turn,
            retrieval_context=turn.retrieval_context or case.retrieval_context,
            turn_config=case.turn_config | turn.turn_config,
            events=case.events | turn.events,
            approve=case.approve if turn.approve is None else turn.approve,
        )
        for turn in case.turns
    ]
    turns[0] = replace(turns[0], files=case.files + turns[0].files)
    if turns[-1].ground_truth is None:
        turns[-1] = replace(turns[-1], ground_truth=case.ground_truth)
    return turns


def _unproven(case: Case, outcome: CaseResult) -> Check | None:
    """The agent's metrics may all be skipped in a case, but not those that it names itself."""
    if not any(check.status == "passed" for check in outcome.checks()):
        return _UNCHECKED
    wants_score = any(turn.evaluations for turn in (case, *case.turns))
    return UNSCORED if wants_score and skipped_every_metric([outcome]) else None


def skipped_every_metric(results: Iterable[CaseResult]) -> bool:
    checks = (check for result in results for check in result.checks())
    return {check.status for check in checks if check.kind == "metric"} == {"skipped"}


def _retrieved(calls: Sequence[ToolInvocation], bench: Bench) -> tuple[str, ...]:
    own = (call for call in calls if call.agent in (None, bench.runtime.agent.name))
    results = (c.result for c in own if c.name in bench.retrieval_tools and not c.is_error)
    passages = (passage for result in results if result for passage in _NEXT_PASSAGE.split(result))
    return tuple(each for each in dict.fromkeys(passages) if each != NOTHING_FOUND)


async def _metrics(
    bench: Bench, case: Case, turn: Turn, context: GraderContext, earlier: Sequence[GraderContext]
) -> list[Check]:
    metrics = metrics_for(bench.runtime.agent, case, turn)
    checks = [
        await bench.scorer.check(metric, context, earlier, inherited=turn.evaluations is None)
        for metric in metrics
    ]
    readers = (check for metric, check in zip(metrics, checks, strict=True) if reads_truth(metric))
    if turn.ground_truth is not None and all(check.status == "skipped" for check in readers):
        checks.append(_UNREAD)
    return checks
