"""Requests for approval across all conversations: lists them, answers them and expires them."""

import asyncio
import logging
import re
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable

import msgspec
from ulid import ULID

from holodeck.journal import approvals
from holodeck.messages.callers import Caller
from holodeck.messages.commands import Host, Send
from holodeck.messages.errors import HoloDeckError, InvalidRequestError, NotFoundError, StoreError
from holodeck.messages.keys import check_id
from holodeck.messages.values import Approval
from holodeck.messages.views import ApprovalPage, ApprovalRequest
from holodeck.sessions import rows
from holodeck.sessions.journal import Journal
from holodeck.store import Key, Row, Store
from holodeck.store.listing import MAX_PAGE

EXPIRY_INTERVAL = 1.0
_RequestId = tuple[str, str, str, str]
"""The owner, the session, the turn and the call."""
_CURSOR = re.compile(r"[0-9.]{19}-[0-9a-f]{24}")

log = logging.getLogger(__name__)


class Inbox:
    """A row only points to a request. Its journal says whether it is still open, and to whom."""

    def __init__(
        self, agent: str, store: Store, host: Host, journal_of: Callable[[Key], Journal]
    ) -> None:
        self._agent = agent
        self._store = store
        self._host = host
        self._journal_of = journal_of

    async def page(self, caller: Caller, limit: int, after: str | None) -> ApprovalPage:
        if not 1 <= limit <= MAX_PAGE:
            raise InvalidRequestError(f"limit must be from 1 to {MAX_PAGE}.")
        if after and not _CURSOR.fullmatch(after):
            raise InvalidRequestError("after must be the `next` of an earlier page.")
        tables = [rows.own_inbox(caller.owner), *map(rows.role_inbox, caller.roles)]
        requests: list[ApprovalRequest] = []
        position = last = (after or "").replace("-", "/")
        while found := await self._rows(tables, position, limit + 1):
            for key, row in found:
                if request := await self._request(caller, key, row.value.decode()):
                    if len(requests) == limit:
                        return ApprovalPage(requests, last.replace("/", "-"))
                    requests.append(request)
                    last = row.order
            position = found[-1][1].order
        return ApprovalPage(requests, None)

    def answer(self, request_id: str, caller: Caller, approve: bool, reason: str) -> Send:
        try:
            decoded = urlsafe_b64decode(f"{request_id}==")
            owner, session, turn_id, call_id = msgspec.json.decode(decoded, type=_RequestId)
            key = Key(self._agent, check_id(owner, "An owner"), check_id(session, "An id"))
        except (ValueError, InvalidRequestError):
            raise NotFoundError("No such request for approval.") from None
        answers = (Approval(call_id, approve, reason),)
        return Send(key, str(ULID()), None, answers, decider=caller, asked_in=turn_id)

    async def expire(self) -> None:
        """Deny each request as its time comes."""
        while True:
            try:
                await self._expire_due()
            except HoloDeckError as error:
                log.debug("Expiry waits: %s", error)
            except Exception:
                log.exception("Requests could not be expired, and will be tried again.")
            await asyncio.sleep(EXPIRY_INTERVAL)

    async def _expire_due(self) -> None:
        now, after = rows.sortable(time.time()), ""
        while due := [
            found for found in await self._rows([rows.EXPIRIES], after, 64) if found[1].order < now
        ]:
            after = due[-1][1].order
            for key, row in due:
                denial = Approval(row.value.decode(), approve=False)
                try:
                    await self._host.send(Send(key, str(ULID()), None, (denial,), expires=True))
                except HoloDeckError as error:
                    if error.retriable:
                        continue
                await self._store.remove_row(key, row)

    async def _rows(self, tables: list[str], after: str, limit: int) -> list[tuple[Key, Row]]:
        """The first of all these tables, and a request that is in several only once."""
        found = {
            row.order: (key, row)
            for table in tables
            for key, row in await self._store.rows(self._agent, table, after=after, limit=limit)
        }
        return [found[order] for order in sorted(found)[:limit]]

    async def _request(self, caller: Caller, key: Key, call_id: str) -> ApprovalRequest | None:
        journal = self._journal_of(key)
        try:
            await journal.wake()
        except StoreError as error:
            if error.retriable:
                raise
            return None  # One damaged conversation must not hide the others' requests.
        for call, answer in journal.conversation.waiting_calls(journal.conversation.head):
            is_open = answer is None and not approvals.has_expired(call, time.time())
            if (
                call.call_id == call_id
                and is_open
                and approvals.may_answer(caller, key.owner, call)
            ):
                name = urlsafe_b64encode(
                    msgspec.json.encode((key.owner, key.id, call.turn_id, call_id))
                )
                return ApprovalRequest(
                    name.decode().rstrip("="),
                    key.owner,
                    key.id,
                    call.name,
                    call.arguments,
                    call.at,
                    call.expires_at,
                    call.agent,
                )
        return None
