"""The handles on a conversation and on one of its turns."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import zip_longest
from typing import Any, Protocol

import anyio
from msgspec.structs import replace
from ulid import ULID

from holodeck.admin import inspector, uploads
from holodeck.config import Agent
from holodeck.messages.callers import Caller
from holodeck.messages.commands import (
    Cancel,
    Clear,
    Delete,
    Host,
    Join,
    OnBusy,
    Options,
    Rate,
    Read,
    ReadRun,
    Rename,
    Request,
    Resolution,
    Resolve,
    Resume,
    Send,
    TurnStream,
)
from holodeck.messages.errors import (
    AlreadyDecidedError,
    HoloDeckError,
    InvalidRequestError,
    NotFoundError,
)
from holodeck.messages.events import Event, Update
from holodeck.messages.feedback import Feedback, Rating
from holodeck.messages.keys import check_id
from holodeck.messages.values import (
    Answer,
    Approval,
    Attachment,
    ClientResult,
    ClientTool,
    FileSource,
    Message,
    paragraphs,
    storable,
)
from holodeck.messages.views import ModelRequest, Reply, Run, Takeover, Transcript
from holodeck.sessions import inputs
from holodeck.storage.blobs import Contents
from holodeck.store import Key, Store
from holodeck.takeover.desk import Desk
from holodeck.turns.shared_state import storable_state
from holodeck.workflows import events


class Surroundings(Protocol):
    """What a handle needs of its runtime."""

    _desk: Desk

    agent: Agent

    @property
    def _host(self) -> Host: ...

    def _store_of(self, key: Key) -> Store: ...

    def _screened_title(self, title: str) -> str: ...

    async def _prepared(self, request: Request) -> Request: ...

    async def _attachments(
        self, owner: str, sources: Sequence[FileSource]
    ) -> tuple[Attachment, ...]: ...


class Turn:
    """A turn that has been accepted and stored. It runs whether or not anyone listens."""

    def __init__(self, session: "Session", stream: TurnStream) -> None:
        self._session = session
        self._stream = stream
        self.id = stream.id
        self.run_id = stream.run_id
        self.session_id = session.id
        self.new_session = stream.is_first

    async def events(self, after: int = 0) -> AsyncIterator[Event]:
        """The events whose `seq` is past `after`, up to `TurnEnded`, however the turn ends."""
        async for batch in self.batches(after):
            for event in batch:
                yield event

    def batches(self, after: int = 0) -> AsyncIterator[list[Event]]:
        """The same events, as many at a time as are waiting."""
        return self._stream.batches(after)

    def updates(self, after: int = 0) -> AsyncIterator[Sequence[Update]]:
        """The same batches, with the progress of running calls and child agents among them."""
        return self._stream.updates(after)

    async def result(self) -> Reply:
        """The reply, once the turn has ended. A failed or interrupted turn raises."""
        reply = await self._stream.reply()
        if reply.failure:
            raise self._stream.error or reply.failure.exception()
        return reply

    async def cancel(self) -> None:
        """End this turn and no other, keeping its text so far."""
        await self._session._cancel_turn(self.id)


class Session:
    """A conversation, whether its actor is awake, asleep or on another machine."""

    def __init__(
        self,
        runtime: Surroundings,
        key: Key,
        history: Sequence[Mapping[str, Any]],
        caller: Caller,
        *,
        attended: bool,
        user: str | None,
    ) -> None:
        self._caller = caller
        self._runtime = runtime
        self._key = key
        self._history = history
        self._options = Options(attended=attended, user=user)
        self.id = key.id

    async def send(self, message: str, *, files: Sequence[FileSource] = ()) -> Reply:
        """One whole turn. Abandoning the call cancels the turn."""
        async with self._attached(message, files) as turn:
            return await turn.result()

    async def stream(
        self, message: str, *, files: Sequence[FileSource] = ()
    ) -> AsyncIterator[Event]:
        """One turn's events. A failed turn raises at the end. Abandoning it cancels the turn."""
        async with self._attached(message, files) as turn:
            async for event in turn.events():
                yield event
            await turn.result()

    async def submit(
        self,
        message: str = "",
        *,
        files: Sequence[FileSource] = (),
        request_id: str | None = None,
        on_busy: OnBusy = "enqueue",
        parent: str | None = None,
        message_id: str | None = None,
        context: str = "",
        client_tools: Sequence[ClientTool] = (),
        answers: Sequence[Answer] = (),
        state: dict[str, Any] | None = None,
        response_format: dict[str, Any] | None = None,
        replaces: str | None = None,
        branch: str | None = None,
        background: bool = False,
    ) -> Turn:
        """Start a turn, and return once it is stored.

        A `request_id` or `answers` that the session has had before give the earlier turn, unless
        the `request_id` came with another request, which is an error. `parent` forks after that
        turn, or at `START`. `context`, `client_tools` and `response_format`, a JSON Schema, hold
        for its run alone. `state` replaces the conversation's.
        `replaces` forks beside that turn, with its files, and its text unless there is another.
        `branch` goes on from the end of the latest branch that has that turn.
        In the `background`, it queues at a full server and rides out a provider's outage.
        """
        if response_format is not None:
            await inputs.check_response_format(response_format)
        if [parent, replaces, branch].count(None) < 2:
            raise InvalidRequestError("Give either parent or replaces or branch, and only one.")
        if replaces is not None:
            parent, asked = await self._asked_in(replaces)
            message, files = message or asked.content, [*asked.files, *files]
        said, seed = await self._message(message, files, message_id), await self._seed()
        given = tuple([await self._resolution(each) for each in answers])
        request: Send | Resolve
        if said or (seed and not (given and await self.run())):
            request = Send(
                self._key,
                turn_id=str(ULID()),
                message=said,
                parent=parent,
                branch=branch,
                seed=seed,
            )
        elif given:
            request = Resolve(self._key, turn_id=str(ULID()))
        else:
            raise InvalidRequestError("The message is empty.")
        request = replace(
            request,
            answers=given,
            request_id=request_id,
            on_busy=on_busy,
            options=replace(
                self._options,
                context=context,
                client_tools=tuple(client_tools),
                response_format=response_format,
            ),
            state=None if state is None else storable_state(state),
            background=background,
        )
        return await self._submit(request)

    async def approve(self, call_id: str, approve: bool = True, reason: str = "") -> Turn:
        """Answer a call that waits for approval, in a turn that goes on from there."""
        return await self.submit(answers=[Approval(call_id, approve, reason)])

    async def withdraw(self, call_id: str, *, alone: bool = False) -> Turn:
        """Give up a waiting call in a turn that asks no model.

        Unless it goes `alone`, so does all else that its run waits for. A run's id does the same.
        """
        request = Resolve(self._key, turn_id=str(ULID()))
        if alone:
            return await self._submit(replace(request, answers=(Resolution(call_id, "withdrawn"),)))
        return await self._submit(replace(request, withdraws=call_id, on_busy="reject"))

    async def send_event(
        self, name: str, data: object = None, *, request_id: str | None = None
    ) -> Turn:
        """Tell the open run's workflow something. It keeps an event that comes before its wait.

        The turn is the one that goes on, or else the run's latest. A `request_id` that the session
        has had before sends nothing.
        """
        agent, caller = self._runtime.agent, self._caller
        return await self._submit(
            events.to_session(agent, self._key, caller, name, data, request_id)
        )

    async def resume(self, run_id: str | None = None, *, background: bool = False) -> Turn:
        """Carry on the latest run, which has failed or was interrupted. No call runs twice."""
        request = Resume(self._key, turn_id=str(ULID()), run_id=run_id, background=background)
        return await self._submit(request)

    async def run(self, run_id: str | None = None) -> Run | None:
        """The named run as it stands, or else the latest. Any of its turns' ids names it too."""
        return await self._runtime._host.read_run(ReadRun(self._key, run_id))

    async def runs(self) -> list[Run]:
        """Every run since the conversation was last cleared, on whichever branch."""
        transcript = await self._runtime._host.read(Read(self._key, with_runs=True))
        return transcript.runs if transcript else []

    async def join(self, turn_id: str | None = None) -> Turn:
        """The named turn, or else the running or latest one. One that was cut off is resumed."""
        stream = await self._runtime._host.join(Join(self._key, turn_id))
        if stream is None:
            raise NotFoundError(f"Session {self.id!r} has no such turn.")
        return Turn(self, stream)

    async def history(self) -> list[dict[str, str]]:
        """What was said on the present branch, as `role` and `content`."""
        transcript = await self.transcript(file_contents=False)
        history: list[dict[str, str]] = []
        turns = transcript.turns if transcript else []
        for turn, following in zip_longest(turns, turns[1:]):
            if turn.message:
                history.append({"role": "user", "content": turn.message.content})
            # A run that is resumed says anew what its failure cut off.
            is_resumed = turn.failure and following and following.run_id == turn.run_id
            text = paragraphs(r.content for r in turn.replies if r.tool_calls or not is_resumed)
            if history and history[-1]["role"] == "assistant":
                history[-1]["content"] = paragraphs([history[-1]["content"], text])
            elif turn.replies:
                history.append({"role": "assistant", "content": text})
        return history

    async def transcript(
        self,
        *,
        file_contents: bool = True,
        limit: int | None = None,
        before: str | None = None,
        branch: str | None = None,
    ) -> Transcript | None:
        """The whole conversation with its tool calls, or None if there is none.

        Without `file_contents`, images have no bytes and documents no text, which is far cheaper.
        `limit` gives only the last so many turns, of those `before` a turn if one is named.
        `branch` names a turn whose latest branch is to be shown in place of the present one.
        """
        if limit is not None and limit < 1:
            raise InvalidRequestError(f"limit must be at least 1, not {limit}.")
        transcript = await self._runtime._host.read(Read(self._key, limit, before, branch))
        if not (transcript and file_contents):
            return transcript
        return await Contents(self._runtime._store_of(self._key), self._key).transcript(transcript)

    async def requests(self, turn_id: str | None = None) -> list[ModelRequest]:
        """What the models were sent in one turn, or else in all, and what came of it."""
        return await inspector.read(self._runtime._store_of(self._key), self._key, turn_id)

    async def cancel(self, turn_id: str | None = None) -> None:
        """End the named turn, or else the running one, keeping its text so far.

        A workflow's run ends too while it waits.
        """
        await self._cancel_turn(turn_id)
        if self._runtime.agent.workflow and (run := await self.run(turn_id)) and run.waiting_for:
            with suppress(AlreadyDecidedError):
                withdrawal = Resolve(self._key, turn_id=str(ULID()), withdraws=run.id)
                await self._submit(withdrawal)

    async def take_over(self, by: str) -> None:
        """Give the conversation to this person. The model says nothing more until `release`."""
        await self._runtime._desk.attend(self._key, "take", by)

    async def say(self, message: str, *, by: str) -> str:
        """Write to the user as the person who has taken over. Gives the message's id."""
        return await self._runtime._desk.attend(self._key, "say", by, message)

    async def release(self) -> None:
        """Hand the conversation back to the agent, or take it out of the queue for a person."""
        await self._runtime._desk.attend(self._key, "release")

    def watch(self, after: str | None = None) -> AsyncIterator[Takeover | Message | None]:
        """A person's messages `after` that turn, and the takeover as it is and as it changes.

        It ends when the conversation is deleted, or the runtime drains.
        """
        return self._runtime._desk.watch(self._key, after)

    async def rename(self, title: str) -> None:
        """Give the conversation a title, in place of the start of its first message."""
        title = self._runtime._screened_title(inputs.checked_title(title))
        await self._runtime._host.perform(Rename(self._key, title))

    async def rate(self, turn_id: str, rating: Rating | None, comment: str = "") -> None:
        """Give a turn that has ended feedback, in place of any that it has. None takes it back."""
        inputs.check_feedback(rating, comment)
        comment = self._runtime._screened_title(storable(comment).strip())
        feedback = Feedback(rating, comment) if rating else None
        await self._runtime._host.perform(Rate(self._key, check_id(turn_id, "A turn id"), feedback))

    async def clear(self) -> None:
        """Cancel the open turns, close the backend session and go on with an empty history."""
        self._history = ()
        await self._runtime._host.perform(Clear(self._key))

    async def delete(self) -> None:
        """Cancel the open turns and remove all that is stored. The id can be used again."""
        self._history = ()
        await self._runtime._host.perform(Delete(self._key))

    async def _cancel_turn(self, turn_id: str | None) -> None:
        await self._runtime._host.perform(Cancel(self._key, turn_id))

    async def _asked_in(self, turn_id: str) -> tuple[str, Message]:
        """A turn's parent, and its message with the files' contents."""
        page = await self._runtime._host.read(
            Read(self._key, limit=1, last=check_id(turn_id, "A turn id"))
        )
        if not (page and page.turns and (asked := page.turns[0].message)):
            raise NotFoundError(f"This conversation has no turn {turn_id!r} with a message.")
        contents = Contents(self._runtime._store_of(self._key), self._key)
        return page.turns[0].parent, await contents.with_originals(asked)

    async def _message(
        self, text: str, files: Sequence[FileSource], message_id: str | None = None
    ) -> Message | None:
        attachments = await self._attach(files)
        return Message("user", text, attachments, id=message_id) if text or files else None

    async def _seed(self) -> tuple[Message, ...]:
        return await inputs.seed(self._history, self._attach)

    async def _resolution(self, answer: Answer) -> Resolution:
        files = answer.files if isinstance(answer, ClientResult) else ()
        # These go to no workspace, where a tool could read what a preview leaves out.
        agent, owner = self._runtime.agent, self._key.owner
        read = [await uploads.read_whole(file, agent, owner) for file in await self._attach(files)]
        return inputs.resolution_of(answer, read)

    async def _attach(self, files: Sequence[FileSource]) -> tuple[Attachment, ...]:
        return await self._runtime._attachments(self._key.owner, files)

    async def _submit(self, request: Request) -> Turn:
        inputs.check_request(request := replace(request, caller=self._caller))
        request = await self._runtime._prepared(request)
        if request.request_id is not None and not isinstance(request, Resume):
            request = replace(request, request_digest=await inputs.digest_of(request))
        stream = await self._runtime._host.send(request)
        self._history = ()
        return Turn(self, stream)

    @asynccontextmanager
    async def _attached(self, text: str, files: Sequence[FileSource]) -> AsyncIterator[Turn]:
        """A turn that is cancelled if its caller leaves early, even before it was accepted."""
        message, seed = await self._message(text, files), await self._seed()
        if not (message or seed):
            raise InvalidRequestError("The message is empty.")
        send = Send(
            self._key, turn_id=str(ULID()), message=message, options=self._options, seed=seed
        )
        try:
            yield await self._submit(send)
        except HoloDeckError:
            raise
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(HoloDeckError):
                await self.cancel(send.turn_id)
            raise
