"""One session's workspace: lays out its folder for a call, and takes in what the call has done."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from anyio import to_thread
from msgspec.structs import replace

from holodeck.journal.files import Paths, listing_at
from holodeck.messages.errors import HoloDeckError, InvalidRequestError, TooLargeError
from holodeck.messages.files import Listing
from holodeck.messages.values import File, ToolResult, storable
from holodeck.workspaces import stored
from holodeck.workspaces.harvest import MOST_NAMED, Harvest
from holodeck.workspaces.names import is_hidden, mime_type_of, safe_name

if TYPE_CHECKING:
    from holodeck.messages.views import Reply
    from holodeck.turns.turn import Turn
    from holodeck.workspaces.folder import Folder

_finishing_here = ContextVar("finishing_here", default="")
"""The call whose result this task is screening. Its hooks must not wait for their own lock."""
_LOST = (
    "A call beside this one was withheld or refused. All that had been written to the workspace by "
    "then was dropped with it, so check this call's files."
)


@dataclass(slots=True)
class _Call:
    is_ready: bool = False
    """Whether the folder is laid out for it, so that it may begin to write at any moment."""
    is_open: bool = False
    """Whether it has been handed the folder."""
    has_taken: bool = False
    """Whether it has taken changes from the folder, which no other call will find again."""
    has_lost: bool = False
    """Whether another call has taken changes, perhaps this one's, and not stored them."""
    given: list[tuple[File, bool]] = field(default_factory=list)
    delegate: Reply | None = None


class Workspace:
    """It lasts while its session is awake, and does no I/O until a call asks for something.

    Calls that run side by side share the folder, as they share the state. Whichever ends first
    stores all that has changed by then, but for files that are still open for writing.
    """

    def __init__(self, new_folder: Callable[[], Folder]) -> None:
        self.turn: Turn | None = None
        self._new_folder = new_folder
        self._folder: Folder | None = None
        self._loop = asyncio.get_running_loop()
        self._lock = asyncio.Lock()
        self._calls: dict[str, _Call] = {}
        self._known: dict[str, Listing] = {}
        """The files as of the turn before, so that no call adds up the whole conversation."""
        self._is_tidy = False
        self._incoming: set[str] = set()
        """The paths that the journal has gained by another way than the folder."""
        self._finishing: str | None = None
        """The call that holds the lock until its result is stored."""

    @property
    def path(self) -> Path:
        """The folder, which exists from now on and never moves. `open` fills it."""
        return self._made_folder().path

    async def open(self, call_id: str = "") -> Path:
        """The folder, laid out. What changes in it is stored with this call's result."""
        await self._make_ready(call_id)
        return self._hand_to(call_id)

    async def changed(self) -> list[File]:
        """The files that are new or changed, not hidden, and yet to be stored with a result."""
        written: dict[str, bytes | None] = {}
        if folder := self._folder:
            look = partial(folder.changes, remember=False, is_shared=len(self._writers()) > 1)
            with suppress(TooLargeError, OSError):  # The call's result will say so.
                written, _ = await to_thread.run_sync(look)
        found = ((path, written[path]) for path in sorted(written) if not is_hidden(path))
        return [File(path, data, mime_type_of(path)) for path, data in found if data is not None]

    def give(self, call_id: str, file: File, *, keep: bool = True) -> str:
        """Give the user a file with a call's result, and `keep` it too. Any thread may call this.

        Returns the safe name that it gets.
        """
        name = safe_name(file.name)
        self._calls.setdefault(call_id, _Call()).given.append((replace(file, name=name), keep))
        return name

    def take_from(self, call_id: str, delegate: Reply) -> None:
        """Have a delegate's files and changes come back with the result of the call to it."""
        if delegate.files or delegate.changed_files:
            self._calls.setdefault(call_id, _Call()).delegate = delegate

    def listing(self) -> Listing:
        return self._listing(self._running())

    # For code that asks for the folder without being able to wait

    async def prepare(self, call_id: str) -> None:
        """Lay out the files, if there are any, before a coroutine that may ask for them."""
        if self.turn and (self._folder or self.listing()):
            await self._make_ready(call_id)
        else:
            self._calls.setdefault(call_id, _Call()).is_ready = True

    def open_now(self, turn: Turn, call_id: str) -> Path:
        if turn is not self.turn:
            raise InvalidRequestError("The workspace is closed, since the turn has ended.")
        if (call := self._calls.get(call_id)) and call.is_open:
            return self.path
        if not _is_running_here(self._loop):
            return asyncio.run_coroutine_threadsafe(self.open(call_id), self._loop).result()
        if not (call and call.is_ready) and (self._folder or self.listing()):
            raise InvalidRequestError("The workspace is not laid out. Ask for it in a thread.")
        return self._hand_to(call_id)

    # For the turn

    def begin(self, turn: Turn | None) -> None:
        self.turn, self._calls, self._is_tidy = turn, {}, False

    @asynccontextmanager
    async def finishing(self, turn: Turn, result: ToolResult) -> AsyncIterator[ToolResult]:
        """The result with its files. It is to be stored inside, which keeps changes in order."""
        call_id, calls = storable(result.call_id), self._calls
        call = calls.get(call_id) if turn is self.turn and call_id in turn.log.running else None
        try:
            if call and (call.is_open or call.given or call.delegate):
                async with self._lock:
                    self._finishing = call_id
                    _finishing_here.set(call_id)
                    try:
                        harvest = Harvest(self._listing(turn))
                        yield await self._with_files(turn, call, result, harvest)
                        if call.has_taken and turn is self.turn and (others := self._writers()):
                            is_lost = bool(harvest.refusal) or self.listing() != harvest.listing
                            for other in others:
                                other.has_lost |= is_lost
                    finally:
                        self._finishing = None
            else:
                yield result
        finally:
            if turn is self.turn:
                calls.pop(call_id, None)

    async def close(self) -> None:
        self.begin(None)
        if self._folder:
            await asyncio.shield(to_thread.run_sync(self._folder.remove))

    def _listing(self, turn: Turn) -> Listing:
        conversation, parent = turn.conversation, turn.log.accepted.parent
        if parent not in self._known and parent in conversation.turns:
            self._known = {parent: listing_at(conversation, parent, self._known)}
        return listing_at(conversation, turn.id, self._known)

    def _writers(self) -> list[_Call]:
        """The calls that have the folder, and whose results are yet to be stored."""
        running = self.turn.log.running if self.turn else {}
        return [call for id_, call in self._calls.copy().items() if call.is_open and id_ in running]

    def _made_folder(self) -> Folder:
        self._folder = self._folder or self._new_folder()
        return self._folder

    def _running(self) -> Turn:
        if not self.turn:
            raise InvalidRequestError("The workspace is closed, since the turn has ended.")
        return self.turn

    def _hand_to(self, call_id: str) -> Path:
        call = self._calls.setdefault(call_id, _Call())
        call.is_ready, call.is_open = True, bool(call_id)
        return self.path

    async def _make_ready(self, call_id: str) -> None:
        turn, call = self._running(), self._calls.setdefault(call_id, _Call())
        is_held = self._finishing and self._finishing in (call_id, _finishing_here.get())
        if not call.is_open:
            async with nullcontext() if is_held else self._lock:
                await self._lay_out(turn, call_id)
                call.is_ready = True

    async def _lay_out(self, turn: Turn, call_id: str) -> None:
        folder, wanted = self._made_folder(), self._listing(turn)
        others = (call for id_, call in self._calls.copy().items() if id_ not in ("", call_id))
        if is_shared := any(call.is_ready for call in others):
            missing = [path for path in self._incoming if path in wanted]
        elif self._is_tidy and folder.matches(wanted):
            missing = []
        else:
            self._is_tidy = False
            missing = await to_thread.run_sync(folder.tidy, wanted)
        for path in missing:
            data = await stored.content_of(turn.journal.store, turn.key, wanted[path], path)
            await to_thread.run_sync(folder.write, path, wanted[path], data)
        self._incoming.clear()
        self._is_tidy |= turn is self.turn and not is_shared

    async def _with_files(
        self, turn: Turn, call: _Call, result: ToolResult, harvest: Harvest
    ) -> ToolResult:
        written: dict[str, bytes | None] = {}
        with self._noting_failure(harvest):
            if call.is_open and (written := await self._written(turn, call, harvest)):
                await to_thread.run_sync(harvest.add_written, written)
        with self._noting_failure(harvest):
            if given := [(await turn.seam.screen_file(turn, f), keep) for f, keep in call.given]:
                await to_thread.run_sync(harvest.add_given, given)
            if call.delegate:
                await _add_delegates(turn, call.delegate, harvest)
        self._incoming |= harvest.files.changes.keys() - written.keys()
        harvest.notes += [_LOST] * call.has_lost
        if turn.log.run.is_workflow:  # Code reads the result, and a note would spoil its JSON.
            if harvest.refusal or call.has_lost:
                result = replace(result, content=harvest.refusal or _LOST, is_error=True)
            return replace(result, files=harvest.files)
        content = "\n".join([result.content, *(f"[{note}]" for note in harvest.notes)])
        return replace(result, content=content, files=harvest.files)

    @contextmanager
    def _noting_failure(self, harvest: Harvest) -> Iterator[None]:
        """It is no error, or the model would repeat what the call has done besides."""
        try:
            yield
        except (HoloDeckError, OSError) as error:
            self._is_tidy = False
            harvest.refuse(getattr(error, "strerror", None) or error)

    async def _written(self, turn: Turn, call: _Call, harvest: Harvest) -> dict[str, bytes | None]:
        look = partial(self._made_folder().changes, is_shared=len(self._writers()) > 1)
        found, strays = await to_thread.run_sync(look)
        call.has_taken = bool(found)
        if strays:
            rule = "A workspace keeps only plain files with plain names, and no links"
            harvest.notes.append(f"{rule}. Removed: {_named(strays)}.")
        written: dict[str, bytes | None] = {}
        paths = None
        for path, data in found.items():
            if data is not None:
                file = await turn.seam.screen_file(turn, File(path, data))
                if file.name != path:  # Redaction gives many files one name.
                    paths = paths or Paths([*harvest.listing, *found])
                    file = replace(file, name=paths.take(file.name))
                written[file.name] = file.data
            elif path in harvest.listing:
                written[path] = None
        return written


async def _add_delegates(turn: Turn, reply: Reply, harvest: Harvest) -> None:
    """The parent's journal brings the blobs too, since a clear deletes its children's."""
    store, key = turn.journal.store, turn.key
    changed, given = [], []
    for change in reply.changed_files:
        path, data = change.path, None
        if change.after:
            content = await stored.content_of(store, key, change.after, path)
            screened = await turn.seam.screen_file(turn, File(path, content))
            path, data = screened.name, screened.data
        changed.append((path, change.before, data))
    await to_thread.run_sync(harvest.add_delegates, changed)
    for shown in reply.files:
        if file := await stored.find(store, key, shown.id):
            given.append((await turn.seam.screen_file(turn, file), False))
    await to_thread.run_sync(harvest.add_given, given)
    if names := [file.name for file in harvest.files.shown]:
        harvest.notes.insert(0, f"Files for the user: {_named(names)}.")


def _named(paths: list[str]) -> str:
    more = f" and {len(paths) - MOST_NAMED:,} more" * (len(paths) > MOST_NAMED)
    return ", ".join(repr(path[:200]) for path in sorted(paths)[:MOST_NAMED]) + more


def _is_running_here(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False
