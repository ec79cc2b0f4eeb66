"""The points at which a feature looks at a run's work, or changes it.

A feature subclasses `Interceptor` in its own folder, overrides the points that it needs, and is
listed in `Runtime`. Each point visits the list in order. None is visited for a chunk of text.

- Before text from a client, a model or a tool is stored or shown: the `screen_` points, which may
  change it. They run outside the session's actor, so they may take their time.
- As a request is accepted: `admit` and `on_refused`.
- Around a model's requests: from `instructions` to `after_attempt`.
- Around a tool call: `before_call` and `in_call`.
- With a turn's commits: `on_hold`, `on_begin`, `before_end`, `on_end` and `on_release`.
- With any of a journal's writes: `with_commit`, `on_commit`, `after_rows`, `before_delete`
  and `after_delete`.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from holodeck.messages.commands import Send
from holodeck.messages.errors import HoloDeckError

if TYPE_CHECKING:
    from holodeck.backends.protocols import AgentSession, BackendEvent, SessionState, TurnContext
    from holodeck.config.schema import Agent, Model
    from holodeck.journal.conversation import Conversation
    from holodeck.journal.gate import Terms
    from holodeck.journal.records import Record, TurnAccepted, TurnClosed
    from holodeck.journal.runs import TurnLog
    from holodeck.messages.commands import Request
    from holodeck.messages.exchange import Asking
    from holodeck.messages.keys import Key
    from holodeck.messages.values import Attachment, File, ToolCall, ToolResult
    from holodeck.messages.views import Usage
    from holodeck.store import Row
    from holodeck.turns.attempt import Attempt
    from holodeck.turns.turn import Turn

    Ask = Callable[[str, TurnContext], AsyncIterator[BackendEvent]]
    """Gives a message to a backend session, and yields what comes of it."""


@dataclass(frozen=True, slots=True)
class Opened:
    """A backend session, and what it was opened for."""

    session: AgentSession
    agent: Agent
    state: SessionState
    is_summary: bool


@dataclass(slots=True)
class Commit:
    """A batch that is about to be stored, by a session's actor or for a session that sleeps."""

    key: Key
    conversation: Conversation
    """As it is without the batch."""
    records: Sequence[Record]
    body: bytes
    follows: int
    """The journal's seq before it."""


class Interceptor:
    """Every point does nothing, until it is overridden."""

    async def screen_request(self, request: Request) -> Request:
        """A client's request, as it is to be digested and stored. A child's does not come here."""
        return request

    async def screen_upload(self, file: Attachment, owner: str) -> Attachment:
        """A file that comes ahead of its message, as it is to be stored."""
        return file

    def screen_title(self, title: str) -> str:
        """A conversation's new title, or a comment on a reply, as it is to be stored."""
        return title

    def screen_state(self, turn: Turn, state: dict[str, Any]) -> dict[str, Any]:
        """The state that tools have changed, as it is to be stored. The actor waits for this."""
        return state

    async def screen_history(self, agent: Agent, state: SessionState) -> SessionState:
        """What a new backend session is to begin with."""
        return state

    def screen_replies(self, ask: Ask, attempt: Attempt) -> Ask:
        """Wraps an attempt's stream, outside `around_model`. The first interceptor is innermost.

        Whoever changes text or reasoning sets `attempt.is_outdated`.
        """
        return ask

    async def screen_call(self, turn: Turn, call: ToolCall) -> ToolCall:
        """The call as it is to be stored and run. One that comes back with a `result` is denied.

        A call comes here once, before the gate, and not again after a wait or a crash.
        """
        return call

    async def screen_result(self, turn: Turn, call: ToolCall, result: ToolResult) -> ToolResult:
        """The result as it is to be stored and shown to the model."""
        return result

    async def screen_file(self, turn: Turn, file: File) -> File:
        """A file that a call has returned or written, as it is to be stored."""
        return file

    def on_wake(self, key: Key) -> None:
        """Called in a session's own task, whose context its turns and calls inherit."""

    async def on_sleep(self, key: Key) -> None:
        """Called last in that task."""

    async def admit(
        self, request: Request, accepted: TurnAccepted, conversation: Conversation
    ) -> Sequence[Record]:
        """Raise to refuse the turn. The records that this gives are stored before it."""
        return ()

    async def on_refused(self, request: Request) -> None:
        """Undo `admit`."""

    async def on_turned_away(self, request: Request, error: HoloDeckError) -> None:
        """An `admit` has raised this."""

    def on_hold(self, key: Key, log: TurnLog) -> None:
        """This process has the open turn from now on."""

    def on_begin(self, turn: Turn) -> None:
        """The turn starts to work in this process."""

    def instructions(self, turn: Turn) -> str:
        """Text to follow the agent's own. When it changes, the backend session is replaced."""
        return ""

    def around_model(self, ask: Ask, opened: Opened) -> Ask:
        """Called once for a backend session. The first interceptor is the outermost."""
        return ask

    async def before_request(self, key: Key, turn: Turn | None) -> None:
        """Raise to keep the model from being asked. A summary's request belongs to no turn."""

    def on_request(self, turn: Turn, asking: Asking) -> None:
        """The backend is making this request."""

    async def on_usage(self, key: Key, turn: Turn | None, model: Model, usage: Usage) -> Usage:
        """What a request has used, as it is to be recorded."""
        return usage

    async def after_attempt(self, turn: Turn, attempt: Attempt) -> None:
        """The backend is done with it, or was stopped. `turn.cut` says which."""

    def before_call(self, turn: Turn, call: ToolCall, terms: Terms) -> Terms:
        """What the gate is to ask before the call may run."""
        return terms

    def in_call(self, turn: Turn) -> None:
        """Called in a call's own task, before its work."""

    async def before_end(
        self, key: Key, log: TurnLog, turn: Turn | None, ending: TurnClosed
    ) -> TurnClosed:
        """The ending as it is to be stored. There is no `turn` if it never began here."""
        return ending

    def on_end(self, turn: Turn) -> None:
        """Its ending is stored."""

    def on_release(self, key: Key, log: TurnLog) -> None:
        """The turn has ended, or is left to another process."""

    def with_commit(self, commit: Commit) -> Sequence[Row]:
        """Rows to store with the batch. They can be there although the batch was refused."""
        return ()

    def on_commit(self, commit: Commit) -> None:
        """The batch is stored, and is about to be applied to the conversation."""

    async def after_rows(self, key: Key) -> None:
        """A batch is stored that `with_commit` gave rows for."""

    async def before_delete(self, key: Key) -> None:
        """The session may now be deleted, with its rows."""

    async def after_delete(self, key: Key) -> None:
        """The session is gone from the store."""


class Seam(Interceptor):
    """Several interceptors as one. A point visits only those that override it."""

    def __init__(self, *interceptors: Interceptor) -> None:
        points = (name for name in vars(Interceptor) if not name.startswith("_"))
        self._at: dict[str, tuple[Interceptor, ...]] = dict.fromkeys(points, ())
        for each in interceptors:
            self.add(each)

    def add(self, interceptor: Interceptor) -> None:
        for point in self._at:
            if getattr(type(interceptor), point) is not getattr(Interceptor, point):
                self._at[point] += (interceptor,)

    async def screen_request(self, request: Request) -> Request:
        sent = request.message if isinstance(request, Send) else None
        for each in self._at["screen_request"]:
            request = await each.screen_request(request)
        kept = request.message if isinstance(request, Send) else None
        if sent and kept and kept.content != sent.content:
            return replace(request, message=replace(kept, is_rewritten=True))
        return request

    async def screen_upload(self, file: Attachment, owner: str) -> Attachment:
        for each in self._at["screen_upload"]:
            file = await each.screen_upload(file, owner)
        return file

    def screen_title(self, title: str) -> str:
        for each in self._at["screen_title"]:
            title = each.screen_title(title)
        return title

    def screen_state(self, turn: Turn, state: dict[str, Any]) -> dict[str, Any]:
        for each in self._at["screen_state"]:
            state = each.screen_state(turn, state)
        return state

    async def screen_history(self, agent: Agent, state: SessionState) -> SessionState:
        for each in self._at["screen_history"]:
            state = await each.screen_history(agent, state)
        return state

    def screen_replies(self, ask: Ask, attempt: Attempt) -> Ask:
        for each in self._at["screen_replies"]:
            ask = each.screen_replies(ask, attempt)
        return ask

    async def screen_call(self, turn: Turn, call: ToolCall) -> ToolCall:
        for each in self._at["screen_call"]:
            call = await each.screen_call(turn, call)
        return call

    async def screen_result(self, turn: Turn, call: ToolCall, result: ToolResult) -> ToolResult:
        for each in self._at["screen_result"]:
            result = await each.screen_result(turn, call, result)
        return result

    async def screen_file(self, turn: Turn, file: File) -> File:
        for each in self._at["screen_file"]:
            file = await each.screen_file(turn, file)
        return file

    def on_wake(self, key: Key) -> None:
        for each in self._at["on_wake"]:
            each.on_wake(key)

    async def on_sleep(self, key: Key) -> None:
        for each in self._at["on_sleep"]:
            await each.on_sleep(key)

    async def admit(
        self, request: Request, accepted: TurnAccepted, conversation: Conversation
    ) -> Sequence[Record]:
        records: list[Record] = []
        try:
            for each in self._at["admit"]:
                records += await each.admit(request, accepted, conversation)
        except HoloDeckError as error:
            for each in self._at["on_turned_away"]:
                await each.on_turned_away(request, error)
            raise
        return records

    async def on_refused(self, request: Request) -> None:
        for each in self._at["on_refused"]:
            await each.on_refused(request)

    def on_hold(self, key: Key, log: TurnLog) -> None:
        for each in self._at["on_hold"]:
            each.on_hold(key, log)

    def on_begin(self, turn: Turn) -> None:
        for each in self._at["on_begin"]:
            each.on_begin(turn)

    def instructions(self, turn: Turn) -> str:
        return "\n\n".join(
            filter(None, [each.instructions(turn) for each in self._at["instructions"]])
        )

    def around_model(self, ask: Ask, opened: Opened) -> Ask:
        for each in reversed(self._at["around_model"]):
            ask = each.around_model(ask, opened)
        return ask

    async def before_request(self, key: Key, turn: Turn | None) -> None:
        for each in self._at["before_request"]:
            await each.before_request(key, turn)

    def on_request(self, turn: Turn, asking: Asking) -> None:
        for each in self._at["on_request"]:
            each.on_request(turn, asking)

    async def on_usage(self, key: Key, turn: Turn | None, model: Model, usage: Usage) -> Usage:
        for each in self._at["on_usage"]:
            usage = await each.on_usage(key, turn, model, usage)
        return usage

    async def after_attempt(self, turn: Turn, attempt: Attempt) -> None:
        for each in self._at["after_attempt"]:
            await each.after_attempt(turn, attempt)

    def before_call(self, turn: Turn, call: ToolCall, terms: Terms) -> Terms:
        for each in self._at["before_call"]:
            terms = each.before_call(turn, call, terms)
        return terms

    def in_call(self, turn: Turn) -> None:
        for each in self._at["in_call"]:
            each.in_call(turn)

    async def before_end(
        self, key: Key, log: TurnLog, turn: Turn | None, ending: TurnClosed
    ) -> TurnClosed:
        for each in self._at["before_end"]:
            ending = await each.before_end(key, log, turn, ending)
        return ending

    def on_end(self, turn: Turn) -> None:
        for each in self._at["on_end"]:
            each.on_end(turn)

    def on_release(self, key: Key, log: TurnLog) -> None:
        for each in self._at["on_release"]:
            each.on_release(key, log)

    def with_commit(self, commit: Commit) -> Sequence[Row]:
        return [row for each in self._at["with_commit"] for row in each.with_commit(commit)]

    def on_commit(self, commit: Commit) -> None:
        for each in self._at["on_commit"]:
            each.on_commit(commit)

    async def after_rows(self, key: Key) -> None:
        for each in self._at["after_rows"]:
            await each.after_rows(key)

    async def before_delete(self, key: Key) -> None:
        for each in self._at["before_delete"]:
            await each.before_delete(key)

    async def after_delete(self, key: Key) -> None:
        for each in self._at["after_delete"]:
            await each.after_delete(key)
