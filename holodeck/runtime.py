"""The runtime: one agent, its store, its backend and the supervisor of its sessions."""

import asyncio
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio
from msgspec.structs import replace
from ulid import ULID

from actors import RestartPolicy, Shutdown
from holodeck.admin import importing, pruning, retention, search, uploads
from holodeck.admin.inspector import Inspector
from holodeck.backends.checked.replies import CheckedReplies
from holodeck.backends.models import Models
from holodeck.backends.protocols import AgentBackend
from holodeck.config import Agent, load_agent
from holodeck.handles import Session
from holodeck.hooks.interceptor import Hooks
from holodeck.memory.recall import Recall
from holodeck.messages.callers import Caller
from holodeck.messages.commands import Host, Request
from holodeck.messages.errors import RESTARTING, ConfigError, NotReadyError
from holodeck.messages.feedback import Totals
from holodeck.messages.keys import check_id
from holodeck.messages.values import (
    Attachment,
    File,
    FileId,
    FileSource,
    Progress,
    Status,
    ToolCall,
)
from holodeck.messages.views import (
    ApprovalPage,
    Erased,
    Fact,
    Health,
    Notification,
    Pruned,
    Reply,
    SessionPage,
    Started,
    Stats,
    TakeoverPage,
    UsageReport,
)
from holodeck.operators import tallies
from holodeck.recordings.interceptor import Recording
from holodeck.redaction.interceptor import RedactedReplies, Redaction
from holodeck.seam import Seam
from holodeck.sessions.callbacks import Callbacks
from holodeck.sessions.host import LocalHost
from holodeck.sessions.inputs import check_request, checked_caller
from holodeck.sessions.services import Services
from holodeck.sessions.succession import Succession
from holodeck.sessions.supervisor import Limits, Supervisor
from holodeck.spend.interceptor import Spend
from holodeck.spend.ledger import Ledger
from holodeck.spend.prices import Prices
from holodeck.spend.report import Grouping, report
from holodeck.storage.journal import Journal
from holodeck.store import Key, Store, listing, statuses, transfer
from holodeck.store.location import identity_of, is_shared, named_store, open_store
from holodeck.store.memory import MemoryStore
from holodeck.system.startup import Startup
from holodeck.takeover.desk import Desk
from holodeck.telemetry import Telemetry
from holodeck.turns.crashes import CrashBook
from holodeck.turns.feed import stuck_turns
from holodeck.turns.members import Members
from holodeck.turns.permits import Permits
from holodeck.turns.skills import LoadedSkills
from holodeck.waits.clock import Clock
from holodeck.waits.inbox import Inbox
from holodeck.waits.places import Places
from holodeck.waits.sweep import Sweep
from holodeck.workflows import events
from holodeck.workflows.interceptor import WorkflowInputs, Workflows
from holodeck.workspaces.interceptor import Workspaces

if TYPE_CHECKING:
    from holodeck.notify.notifier import Notifier
    from holodeck.operators.console import Console

DEFAULT_MAX_SESSIONS = 1000
_SCHEDULE, _QUEUE = "schedule ", "queue"
_DAILY = 86400.0
RESTARTS = RestartPolicy()
STUCK_AFTER = 5
"""How many times `llm_timeout` a turn may show no sign of life before health names it."""


class Runtime:
    """Runs an agent's conversations while it is open, as an async context manager.

    `store` is a path, `"memory"`, or a `postgresql://` or `nats://` URL; by default it is
    `HOLODECK_STORE`, or else `.holodeck/sessions.db` beside the agent file.
    Past `max_messages` of the user's messages, the older turns are summarised.
    `on_progress` may be called from any thread. `kernel` is a `semantic_kernel.Kernel` of your own.
    Without `recover`, a turn that a dead process left is resumed only if its conversation is sent
    to or joined. Without `notify`, the agent's receivers are told of nothing that happens here.
    """

    def __init__(
        self,
        agent: Agent | str | os.PathLike[str],
        *,
        backend: AgentBackend | None = None,
        store: str | os.PathLike[str] | None = None,
        on_execution_start: Callable[[Started], object] | None = None,
        on_execution_complete: Callable[[Reply], object] | None = None,
        max_sessions: int | None = None,
        idle_timeout: float = 1800,
        max_messages: int | None = None,
        force_ingest: bool = False,
        on_progress: Callable[[Progress], None] | None = None,
        kernel: object = None,
        recover: bool = True,
        notify: bool = True,
    ) -> None:
        for name, value in [
            ("max_sessions", max_sessions),
            ("idle_timeout", idle_timeout),
            ("max_messages", max_messages),
        ]:
            if value is not None and not value > 0:
                raise ConfigError(f"{name} must be more than 0, not {value}.")
        self.agent = agent if isinstance(agent, Agent) else load_agent(os.fspath(agent))
        self._location = named_store(store, self.agent)
        self._recover, self._notify = recover, notify
        self._notifier: Notifier | None = None
        self._startup = startup = Startup(force_ingest, on_progress, kernel)
        self._has_own_backend = backend is not None
        self._max_messages, self._max_sessions = max_messages, max_sessions
        self._runs_schedules = False
        self._telemetry = Telemetry(self.agent, self.stats)
        self._clock = Clock()
        self._ledger = Ledger(self.agent.name, self.agent.limits, lambda: self._store)
        self._prices = Prices()
        self._recall = Recall(lambda: self.agent, lambda: self._store)
        self._tallies = tallies.Tallies(self.agent.name, lambda: self._members, lambda: self._store)
        self._callbacks = Callbacks(on_execution_start, on_execution_complete)
        self._hooks = Hooks(lambda: self._members, lambda: self._services.seam)
        self._workflows = Workflows()
        self._desk: Desk = Desk(
            lambda: self.agent, lambda: self._store, lambda: self._host, lambda: self._taking_work
        )
        self._services: Services = Services(
            Members(self.agent, startup, backend, max_messages),
            Seam(
                self._workflows,
                Redaction(lambda: self.agent),
                Workspaces(
                    lambda: self.agent,
                    lambda: identity_of(self._location, self.agent, self._memory),
                ),
                Spend(self._ledger, self._prices),
                self._recall,
                LoadedSkills(),
                self._hooks,
                Permits(),
                WorkflowInputs(lambda: self._members),
                Recording(),
                CheckedReplies(),
                Inspector(),
                self._tallies,
                self._callbacks,
                self._desk,
                RedactedReplies(),
            ),
            self._telemetry,
            CrashBook(RESTARTS),
            Places(self.agent.name, self._stores, partial(self._clock.hurry, _QUEUE)),
            lambda: self._host,
            wakes_resting_turns=recover,
        )
        self._services.places.limit = self.agent.execution.concurrency
        self._succession = Succession(self._services)
        limits = _limits(self.agent, max_sessions, idle_timeout)
        self._supervisor = Supervisor(limits, self._services, self._journal_of)
        self._memory = MemoryStore(idle_timeout, self._supervisor.is_busy)
        self._opened: tuple[Store, Host] | None = None
        self._taking_work = False
        self._hand_over: Callable[[], asyncio.Event | None] = lambda: None
        self._cleanup = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._opened or not self._supervisor.ref.alive:
            raise NotReadyError("A Runtime opens once. Make a new one.", retriable=False)
        async with AsyncExitStack() as cleanup:
            await self._telemetry.open()
            cleanup.push_async_callback(self._telemetry.close)
            cleanup.push_async_callback(self._memory.close)
            store = await open_store(self._location, self.agent, self._memory)
            cleanup.push_async_callback(store.close)
            cleanup.push_async_callback(self._close_notifier)
            self._set_receivers(store)
            cleanup.push_async_callback(self._ledger.close)
            cleanup.push_async_callback(self._tallies.close)
            cleanup.push_async_callback(self._prices.close)
            cleanup.push_async_callback(self._succession.close)
            cleanup.callback(self._workflows.close)
            cleanup.push_async_callback(self._callbacks.close, timeout=1)
            host = await self._open_host(store, cleanup)
            # A task of its own, rather than a task group here, leaves the caller's errors
            # ungrouped and lets another task close the runtime.
            supervising = asyncio.create_task(self._supervisor.run(), name="holodeck-supervisor")
            cleanup.push_async_callback(asyncio.shield, supervising)
            cleanup.callback(self._supervisor.ref.tell, Shutdown())
            self._opened, self._taking_work = (store, host), True
            cleanup.push_async_callback(self._clock.stop)
            self._start_chores(store, host)
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Open turns end as interrupted, or are left to be resumed. `drain` lets them finish."""
        self._taking_work = False
        try:
            with anyio.CancelScope(shield=True):
                await self._cleanup.aclose()
        finally:
            self._opened = None

    def session(
        self,
        id: str | None = None,
        *,
        owner: str = "default",
        history: Sequence[Mapping[str, Any]] | None = None,
        persist: bool = True,
        attended: bool = True,
        roles: Sequence[str] = (),
        claims: Mapping[str, Any] | None = None,
        token: str | None = None,
        user: str | None = None,
    ) -> Session:
        """A handle on the named conversation, or on a new one. This does no I/O.

        `history` seeds a conversation that has never existed. Without `persist` it is kept in
        memory alone. Unless it is `attended`, a call that needs approval is denied. `roles`,
        `claims` and `token` are the owner's, for the tools of the turns that this handle starts.
        `user` names one of several people behind the owner, who then has a memory of their own.
        """
        caller = checked_caller(Caller(owner, roles, claims or {}, token))
        key = Key(
            self.agent.name,
            owner,
            str(ULID()) if id is None else check_id(id, "A session id"),
            "session" if persist else "unsaved",
        )
        user = None if user is None else check_id(user, "A user")
        return Session(self, key, history or (), caller, attended=attended, user=user)

    async def sessions(
        self,
        *,
        owner: str = "default",
        limit: int = 50,
        after: str | None = None,
        status: Status | None = None,
        since: float | None = None,
    ) -> SessionPage:
        """An owner's stored conversations, the most recently used first.

        Only those whose latest run has this `status`, and that were used at or after `since`.
        """
        await self._prepare_listing(owner, status, since)
        read = partial(self._store.sessions, self.agent.name, owner, status=status, since=since)
        return await listing.page(read, limit, after)

    @cached_property
    def console(self) -> "Console":
        """Everyone's conversations, the figures by day and edition, and the audit log."""
        from holodeck.operators.console import Console

        return Console(self.agent.name, self._store, self._tallies, self._fill_in_statuses)

    async def owners(self) -> list[str]:
        """The names of all who have stored conversations. This goes through every one."""
        entries = await self._store.entries(self.agent.name)
        return sorted({entry.key.owner for entry in entries if entry.key.kind == "session"})

    async def search_sessions(
        self,
        query: str,
        *,
        owner: str = "default",
        limit: int = 50,
        after: str | None = None,
        status: Status | None = None,
        since: float | None = None,
        excerpts: bool = False,
    ) -> SessionPage:
        """Those of `sessions` that have all the words of the query. `excerpts` reads each."""
        await self._prepare_listing(owner, status, since)
        whose = self._store, self.agent.name, owner
        return await search.search(
            *whose, query, limit, after, status=status, since=since, excerpts=excerpts
        )

    async def memory(self, *, owner: str = "default", user: str | None = None) -> list[Fact]:
        """What the agent remembers of an owner, the oldest fact first."""
        return await self._recall.memory(check_id(owner, "An owner"), user).facts()

    async def forget(
        self, id: str | None = None, *, owner: str = "default", user: str | None = None
    ) -> int:
        """Delete one fact of an owner's `memory`, or else all. Counts those that there were."""
        return await self._recall.memory(check_id(owner, "An owner"), user).forget(id)

    async def erase(self, owner: str) -> Erased:
        """Delete an owner's conversations, files and memory, and cancel their turns."""
        owner = check_id(owner, "An owner")
        return await pruning.erase(self._store, self._host, self.agent.name, owner)

    async def approvals(
        self, caller: Caller, *, limit: int = 50, after: str | None = None
    ) -> ApprovalPage:
        """The requests for approval that this caller may answer, the oldest first."""
        return await self._inbox.page(checked_caller(caller), limit, after)

    async def approval(self, id: str, caller: Caller) -> ToolCall:
        """The call of a request that this caller may answer, or could have, without its result."""
        return await self._inbox.call(id, checked_caller(caller))

    async def decide(self, id: str, caller: Caller, approve: bool, reason: str = "") -> None:
        """Answer one of `approvals`. Its turn goes on as the requester's, who alone sees it."""
        check_request(answer := self._inbox.answer(id, checked_caller(caller), approve, reason))
        await self._host.send(await self._prepared(answer))

    async def send_event(
        self, address: str, caller: Caller, data: object = None, *, request_id: str | None = None
    ) -> None:
        """Send an event to the address that a workflow has given out, as one of its senders."""
        request = events.to_address(self.agent, address, checked_caller(caller), data, request_id)
        check_request(request)
        await self._host.send(await self._prepared(request))

    @property
    def input_schema(self) -> dict[str, Any] | None:
        """The JSON Schema of a started workflow's input. None for an agent that takes any text."""
        return self._members.top.input_schema

    async def takeovers(self, *, limit: int = 50, after: str | None = None) -> TakeoverPage:
        """The conversations that wait for a person, the oldest first, then those that one has."""
        return await self._desk.queue(limit, after)

    async def notifications(self) -> list[Notification]:
        """Those that have not reached their receivers, the oldest first."""
        return await self._notifier_on(self._store).undelivered()

    async def retry_notifications(self, ids: Collection[str] | None = None) -> list[Notification]:
        """Send these now, or else all that have failed at least once, and say how each went."""
        return await self._notifier_on(self._store).retry(ids)

    async def discard_notifications(self, ids: Collection[str] | None = None) -> int:
        """Drop these unsent, or else all that have failed at least once. Counts them."""
        return await self._notifier_on(self._store).discard(ids)

    async def usage(
        self,
        *,
        owner: str | None = None,
        by: Grouping = "day",
        since: date | None = None,
        until: date | None = None,
    ) -> UsageReport:
        """What one owner has spent, or else all, between two days of UTC that are both included."""
        await self._ledger.flush()
        return await report(self._store, self.agent.name, owner, by, since, until)

    async def upload(self, file: FileSource, *, owner: str = "default") -> FileId:
        """Store a file for later turns. It is deleted with a conversation that uses it."""
        owner, seam = check_id(owner, "An owner"), self._services.seam
        return await uploads.upload(file, self.agent, self._store, owner, seam)

    async def file(self, id: str, *, owner: str = "default") -> File:
        """One of the owner's files: an upload, or one that a reply has given."""
        owner = check_id(owner, "An owner")
        return await uploads.read_file(id, self.agent.name, owner, self._stores())

    async def prune(self, older_than: float, *, owner: str | None = None) -> Pruned:
        """Delete conversations and uploads unused for so many seconds, but no waiting request."""
        cutoff = time.time() - older_than
        return await pruning.prune(self._store, self._host, self.agent.name, owner, cutoff)

    async def export_sessions(self, path: str | os.PathLike[str]) -> transfer.Exported:
        """Write every owner's conversations, uploads and memory to a new file."""
        return await transfer.export(self._store, self.agent.name, Path(path))

    async def import_sessions(
        self, path: str | os.PathLike[str], *, restore_deleted: bool = False
    ) -> transfer.Imported:
        """Add what an export holds. Nothing stored is overwritten."""
        imported = await transfer.import_(
            self._store, self.agent.name, Path(path), restore_deleted, importing.rows_of
        )
        await self._fill_in_statuses()
        return imported

    async def start_backend(self) -> None:
        """Start the backend now, rather than at the first turn."""
        self._require_ready()
        members = self._members
        try:
            await self._start(members)
        except NotReadyError:
            if members is self._members:  # Otherwise a reload has overtaken this start.
                raise
        self._prices.look_up(self.agent.model)

    async def reload(self, agent: Agent) -> None:
        """Start a new edition of the agent, which answers the turns that begin from then on.

        Running turns end as they began. If this raises, nothing has changed.
        """
        self._require_ready()
        if self._has_own_backend:
            raise ConfigError("A runtime that was given its backend cannot reload.")
        if agent.name != self.agent.name:
            raise ConfigError(
                f"The name cannot change from {self.agent.name!r} to {agent.name!r} without a "
                "restart, since conversations are stored under it."
            )
        members = Members(
            agent, replace(self._startup, force_ingest=False), None, self._max_messages
        )
        try:
            await self._start(members)
            self._require_ready()
        except BaseException:
            with anyio.CancelScope(shield=True):
                await members.close()
            raise
        self.agent = agent
        self._succession.hand_to(members)
        self._ledger.set_limits(agent.limits)
        self._set_receivers(self._store)
        self._services.places.limit = agent.execution.concurrency
        self._supervisor.set_limits(
            _limits(agent, self._max_sessions, self._supervisor.idle_timeout)
        )
        self._clock.hurry("retention")
        if self._runs_schedules:
            self._clock.remove(_SCHEDULE)
            self.run_schedules()

    def run_schedules(self) -> None:
        """Send the messages of the agent's `schedules`, until the runtime drains or closes."""
        self._require_ready()
        self._runs_schedules = True
        for schedule in self.agent.schedules:
            from holodeck.waits.schedules import Ticker

            ticker = Ticker(schedule, self.agent.name, self._store, self._host)
            self._clock.add(_SCHEDULE + schedule.name, ticker.tick)

    async def drain(self, timeout: float) -> None:
        """Refuse new turns from now on, and wait up to `timeout` seconds for the open ones."""
        self._taking_work, self._services.is_draining = False, True
        await self._clock.stop(but=_QUEUE)
        relays_ended = self._hand_over()
        await anyio.lowlevel.checkpoint()  # The supervisor counts what is already in its mailbox.
        with anyio.move_on_after(timeout):
            await self._supervisor.quiet.wait()
            if relays_ended:
                await relays_ended.wait()

    def stats(self) -> Stats:
        return self._supervisor.stats()

    def health(self) -> Health:
        outage = self._store.outage() if self._opened else None
        diagnostics = [
            *self._members.diagnostics(),
            *self._clock.diagnostics(),
            *self._ledger.diagnostics(),
            *(self._notifier.diagnostics() if self._notifier else ()),
            *self._services.crashes.diagnostics(),
            *stuck_turns(self._services.running, STUCK_AFTER * self.agent.execution.llm_timeout),
        ]
        return Health(
            ready=self._taking_work and not outage,
            backend_ready=bool(self._models.main.started),
            diagnostics=[outage, *diagnostics] if outage else diagnostics,
        )

    async def _start(self, members: Members) -> None:
        await members.start()
        if members.have_hooks:
            await self._hooks.start(members)

    async def _open_host(self, store: Store, cleanup: AsyncExitStack) -> Host:
        if not is_shared(self._location):
            return LocalHost(self._supervisor)
        from holodeck.cluster import ClusterHost

        def takes_sessions() -> bool:
            """Not if it only lists or exports, nor if it would keep their events from receivers."""
            return bool(self._models.main.started) and (self._notify or not self.agent.notify)

        host = await cleanup.enter_async_context(
            ClusterHost.open(store, self._supervisor, takes_sessions)
        )
        self._hand_over = host.hand_over
        return host

    def _set_receivers(self, store: Store) -> None:
        """A runtime that does not `recover` begins to send once it has caused a notification."""
        if self.agent.notify or self._notifier:
            (notifier := self._notifier_on(store)).set_agent(self.agent)
            if self._notify and self._recover:
                notifier.start()

    def _notifier_on(self, store: Store) -> "Notifier":
        if not self._notifier:
            from holodeck.notify.notifier import Notifier

            self._notifier = Notifier(self.agent, store, self._memory)
            if self._notify:
                self._services.seam.add(self._notifier)
        return self._notifier

    async def _close_notifier(self) -> None:
        if self._notifier:
            await self._notifier.close()

    @property
    def _members(self) -> Members:
        return self._services.members

    @property
    def _models(self) -> Models:
        return self._members.top.models

    @property
    def _store(self) -> Store:
        return self._require_open()[0]

    @property
    def _host(self) -> Host:
        return self._require_open()[1]

    def _require_open(self) -> tuple[Store, Host]:
        if not self._opened:
            was_open = not self._supervisor.ref.alive
            raise NotReadyError(
                RESTARTING if was_open else "The runtime is not open. Use it in `async with`."
            )
        return self._opened

    def _require_ready(self) -> None:
        self._require_open()
        if not self._taking_work:
            raise NotReadyError("The runtime is shutting down.")

    def _store_of(self, key: Key) -> Store:
        return self._memory if key.is_unsaved else self._store

    async def _prepare_listing(self, owner: str, status: str | None, since: float | None) -> None:
        check_id(owner, "An owner")
        listing.check_filters(status, since)
        if status:
            await self._fill_in_statuses(owner)

    async def _fill_in_statuses(self, owner: str | None = None) -> float:
        """Of conversations that were imported, or stored by an earlier release."""

        async def status_of(key: Key) -> tuple[int, str, Totals]:
            await (journal := self._journal_of(key)).wake()
            conversation = journal.conversation
            return journal.seq, conversation.status or listing.NO_RUN, conversation.totals

        await statuses.fill_in(self._store, self.agent.name, owner, status_of)
        return _DAILY

    def _stores(self) -> list[Store]:
        return [self._store] if self._store is self._memory else [self._store, self._memory]

    def _journal_of(self, key: Key) -> Journal:
        leased, seam = is_shared(self._location), self._services.seam
        return Journal(self._store_of(key), key, self._members.top.policy, leased=leased, seam=seam)

    def _screened_title(self, title: str) -> str:
        return self._services.seam.screen_title(title)

    async def _prepared(self, request: Request) -> Request:
        self._require_ready()
        if instruments := self._telemetry.instruments:
            request = replace(request, traceparent=instruments.traceparent())
        return await self._services.seam.screen_request(request)

    @property
    def _inbox(self) -> Inbox:
        return Inbox(self.agent.name, self._store, self._journal_of)

    def _start_chores(self, store: Store, host: Host) -> None:
        name, clock, supervisor = self.agent.name, self._clock, self._supervisor
        sweep = Sweep(store, name, host)

        def is_ours(key: Key) -> bool:
            return (self._recover and self._taking_work) or supervisor.hosts(key)

        async def wake_orphans() -> float:  # A reload can turn recovery on or off.
            return await sweep.wake_orphans() if self._members.top.policy.resume else 1.0

        async def tidy_ledger() -> float:
            await self._ledger.tidy()
            return _DAILY

        places, has_slot = self._services.places, lambda: not supervisor.is_full
        clock.add(_QUEUE, partial(sweep.serve_queue, places, has_slot, is_ours))
        clock.add("stranded turns", partial(sweep.wake_stranded, self._services.stranded))
        clock.add("ledger", self._ledger.keep_up)
        clock.add("tallies", self._tallies.flush, after=tallies.INTERVAL)
        if self._recover:
            clock.add("recovery", wake_orphans)
            clock.add("deadlines", sweep.wake_due)
            clock.add("index", partial(search.keep_up, store, name), after=search.QUIET_FOR)
            clock.add("old spend", tidy_ledger, after=600)
            clock.add(
                "retention", lambda: retention.keep_up(self.agent.retention, name, store, host)
            )
            clock.add("statuses", self._fill_in_statuses, after=search.QUIET_FOR)

    async def _attachments(
        self, owner: str, sources: Sequence[FileSource]
    ) -> tuple[Attachment, ...]:
        return await uploads.attach_all(sources, self.agent, self._store, owner) if sources else ()


def _limits(agent: Agent, max_sessions: int | None, idle_timeout: float) -> Limits:
    if on_claude := agent.model.provider == "anthropic":
        default, subject = agent.claude.max_concurrent_sessions, "Claude sessions"
    else:
        default, subject = DEFAULT_MAX_SESSIONS, "sessions"
    return Limits(max_sessions or default, idle_timeout, subject, on_claude)
