"""Reads a conversation as tasks. Nothing is stored for A2A alone.

A task is a turn with a message, and the turns that go on from it with answers. Its id holds its
conversation's, so that no index is needed to find it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from holodeck import InvalidRequestError, Session, ToolSuspended, Transcript, TurnRecord
from holodeck.hosting import check_id, paragraphs
from transports.failures import client_message, reported
from transports.http.a2a import wire
from transports.http.a2a.approvals import question
from transports.http.a2a.rpc import RpcError
from transports.http.histories import question_id

ANSWER = "answer"
_STATES: dict[str, wire.State] = {
    "queued": "TASK_STATE_SUBMITTED",
    "running": "TASK_STATE_WORKING",
    "completed": "TASK_STATE_COMPLETED",
    "failed": "TASK_STATE_FAILED",
    "interrupted": "TASK_STATE_FAILED",
    "cancelled": "TASK_STATE_CANCELED",
    "suspended": "TASK_STATE_CANCELED",  # With no call waiting: a later message passed it over.
}


@dataclass(slots=True)
class Task:
    context_id: str
    turns: list[TurnRecord]
    pending: list[ToolSuspended] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"{self.turns[0].id}.{self.context_id}"

    @property
    def last(self) -> TurnRecord:
        return self.turns[-1]

    @property
    def is_running(self) -> bool:
        return self.last.status in ("queued", "running")

    @property
    def is_waiting(self) -> bool:
        return bool(self.pending) and not self.is_running

    @property
    def has_ended(self) -> bool:
        return not (self.is_running or self.pending)

    @property
    def state(self) -> wire.State:
        return "TASK_STATE_INPUT_REQUIRED" if self.is_waiting else _STATES[self.last.status]

    def status(self) -> wire.Status:
        parts: list[wire.Part] = []
        if self.is_waiting:
            parts = question(self.pending)
        elif failure := self.last.failure:
            details = {"error": failure.code, "retriable": failure.retriable}
            parts = [wire.Part(client_message(failure.exception())), wire.Part(data=details)]
        message = self.says(f"{self.last.id}-status", parts) if parts else None
        return wire.Status(self.state, datetime.fromtimestamp(self.last.updated_at, UTC), message)

    def report_failure(self) -> None:
        if self.last.failure:
            reported(self.last.failure.exception())

    def says(self, message_id: str, parts: list[wire.Part]) -> wire.Message:
        return wire.Message(message_id, "ROLE_AGENT", parts, self.context_id, self.id)

    def metadata(self) -> dict[str, Any] | None:
        """Tells an answer that was cut short, or refused, from a whole one."""
        reason = self.last.finish_reason
        return {"finishReason": reason} if reason not in (None, "stop") else None

    def artifacts(self, *, is_structured: bool) -> list[wire.Artifact]:
        return [*self.answers(), *self.results(is_structured=is_structured)]

    def answers(self) -> list[wire.Artifact]:
        """What each turn has said."""
        texts = {turn.id: _answer(turn) for turn in self.turns}
        return [wire.Artifact(id, ANSWER, [wire.Part(text)]) for id, text in texts.items() if text]

    def results(self, *, is_structured: bool) -> list[wire.Artifact]:
        """The value of a whole answer, from an agent that has a `response_format`."""
        if is_structured and self.last.finish_reason == "stop" and self.last.replies:
            with suppress(msgspec.DecodeError):  # It may be from before the agent had one.
                value = msgspec.json.decode(self.last.replies[-1].content)
                part = wire.Part(data=value, media_type="application/json")
                return [wire.Artifact(f"{self.last.id}-result", "result", [part])]
        return []

    def shown(self, artifacts: list[wire.Artifact] | None, history_length: int | None) -> wire.Task:
        history = [*self._history()][-(history_length or 0) :] if history_length != 0 else None
        return wire.Task(
            self.id, self.context_id, self.status(), artifacts, history, self.metadata()
        )

    def _history(self) -> Iterator[wire.Message]:
        if asked := self.turns[0].message:
            parts = [wire.Part(asked.content)] if asked.content else []
            parts += [wire.Part(f"[{file.name}]", filename=file.name) for file in asked.files]
            id = question_id(self.turns[0])
            yield wire.Message(id, "ROLE_USER", parts, self.context_id, self.id)
        for turn in self.turns:
            for reply in turn.replies:
                if reply.content and turn.status not in ("queued", "running"):
                    yield self.says(reply.id or turn.id, [wire.Part(reply.content)])


def context_of(task_id: str) -> str:
    try:
        return check_id(task_id.partition(".")[2], "A context id")
    except InvalidRequestError:
        raise _not_found() from None


async def read_tasks(session: Session) -> list[Task]:
    transcript = await session.transcript(file_contents=False)
    return _tasks(session.id, transcript) if transcript else []


async def read_task(session: Session, task_id: str) -> Task:
    for task in await read_tasks(session):
        if task.id == task_id:
            return task
    raise _not_found()


async def task_with(session: Session, turn_id: str) -> Task:
    for task in await read_tasks(session):
        if any(turn.id == turn_id for turn in task.turns):
            return task
    raise _not_found()


def _tasks(context_id: str, transcript: Transcript) -> list[Task]:
    tasks: list[Task] = []
    task_of: dict[str, Task] = {}
    asker: dict[str, str | None] = {}
    """For a turn, the latest one up to it whose calls an answer would be for."""
    for turn in (*transcript.turns, *transcript.forks):
        before = asker.get(turn.parent)
        if before and not turn.message and (task := task_of[before]).last.id == before:
            task.turns.append(turn)
        else:
            tasks.append(task := Task(context_id, [turn]))
        task_of[turn.id] = task
        # A message that was cancelled in the queue stands between a question and its answer.
        never_ran = turn.message and not turn.replies
        asker[turn.id] = None if turn.status == "completed" else before if never_ran else turn.id
    for call in transcript.pending:
        task_of[call.turn_id].pending.append(call)
    return tasks


def _not_found() -> RpcError:
    return RpcError("TASK_NOT_FOUND", "No such task.")


def _answer(turn: TurnRecord) -> str:
    if turn.is_structured:
        return turn.replies[-1].content
    return paragraphs(reply.content for reply in turn.replies)
