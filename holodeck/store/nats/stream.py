"""One JetStream stream, through the few calls of its API that the store and the leases need.

Unlike the client's own wrappers, these ask again while a leader is elected. The leader answers
every read, so that none lags behind a write.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from holodeck.messages.errors import StoreError
from holodeck.store.nats.connection import ANSWER_PATIENCE, Connection, NoAnswerError
from holodeck.store.protocol import Key

FORMAT = 1
"""The version of every stream's layout and of what nodes say to each other."""

_DESCRIPTION = re.compile(r"HoloDeck, format (\d+)")

# JetStream's error codes.
_NO_LEADER = (10005, 10008, 10118)
_NO_MESSAGE = (10037, 10043, 10057)
_NO_STREAM, _NAME_IN_USE, _WRONG_SEQ, _NOT_CLUSTERED = 10059, 10058, 10071, 10074


class Message(Struct):
    subject: str
    seq: int
    data: bytes = b""
    hdrs: bytes = b""


class _Refusal(Struct):
    err_code: int = 0
    description: str = ""


class Answer(Struct):
    error: _Refusal | None = None
    seq: int = 0
    message: Message | None = None
    name: str = ""
    config: dict[str, Any] = {}
    state: dict[str, Any] = {}


_decode = msgspec.json.Decoder(Answer).decode


def token(text: str) -> str:
    """Any text, as one token of a subject."""
    return urlsafe_b64encode(text.encode()).decode()


def tokens(key: Key) -> str:
    return f"{token(key.agent)}.{token(key.owner)}.{key.kind}.{token(key.id)}"


def key_of(subject: str) -> Key:
    agent, owner, kind, id_ = subject.split(".")[-4:]
    agent, owner, id_ = (urlsafe_b64decode(part).decode() for part in (agent, owner, id_))
    return Key(agent, owner, id_, "upload" if kind == "upload" else "session")


class Stream:
    def __init__(self, connection: Connection, name: str) -> None:
        self.connection = connection
        self.name = name

    async def ensure(self, replicas: int | None, **config: object) -> int:
        """Create the stream unless it is there, and give its number of replicas."""
        config |= {"name": self.name, "description": f"HoloDeck, format {FORMAT}"}
        found = await self._api("INFO", {}, _NO_STREAM)
        if found.error:
            config["num_replicas"] = replicas or 3
            expected = [_NAME_IN_USE] if replicas else [_NAME_IN_USE, _NOT_CLUSTERED]
            found = await self._api("CREATE", config, *expected)
        if found.error and found.error.err_code == _NOT_CLUSTERED:
            found = await self._api("CREATE", config | {"num_replicas": 1}, _NAME_IN_USE)
        if found.error:
            found = await self._api("INFO", {})
        self._check_format(found.config.get("description", ""))
        return int(found.config["num_replicas"])

    async def publish(
        self,
        subject: str,
        data: bytes,
        *,
        after: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> int:
        """The message's seq, or 0 if the subject's last message is not the one at `after`."""
        if after is not None:
            headers = {**(headers or {}), "Nats-Expected-Last-Subject-Sequence": str(after)}
        answer = await self.connection.persist(
            lambda: self.ask(subject, data, _WRONG_SEQ, headers=headers)
        )
        return 0 if answer.error else answer.seq

    async def get(self, seq: int) -> Message | None:
        return await self._message({"seq": seq})

    async def last(self, subject: str) -> Message | None:
        return await self._message({"last_by_subj": subject})

    async def next(self, subject: str, after: int) -> Message | None:
        return await self._message({"seq": after + 1, "next_by_subj": subject})

    async def remove(self, seq: int, *, overwrite: bool = False) -> None:
        await self._api("MSG.DELETE", {"seq": seq, "no_erase": not overwrite}, *_NO_MESSAGE)

    async def subjects(self, pattern: str) -> list[str]:
        answer = await self._api("INFO", {"subjects_filter": pattern})
        return list(answer.state.get("subjects") or ())

    async def ask(
        self, subject: str, data: bytes, *expected: int, headers: Mapping[str, str] | None = None
    ) -> Answer:
        """One attempt. The answer's error, if it has one, is among the `expected` codes."""
        reply = await self.connection.client.request(
            subject, data, ANSWER_PATIENCE, headers=dict(headers) if headers else None
        )
        answer = _decode(reply.data)
        if not answer.error or answer.error.err_code in expected:
            return answer
        if answer.error.err_code in _NO_LEADER:
            raise NoAnswerError(answer.error.description)
        raise StoreError(
            f"{self.connection.name} refused a request for the stream {self.name}: "
            f"{answer.error.description}."
        )

    async def _message(self, query: Mapping[str, object]) -> Message | None:
        return (await self._api("MSG.GET", query, *_NO_MESSAGE)).message

    async def _api(self, verb: str, request: Mapping[str, object], *expected: int) -> Answer:
        subject, data = f"$JS.API.STREAM.{verb}.{self.name}", msgspec.json.encode(request)
        return await self.connection.persist(lambda: self.ask(subject, data, *expected))

    def _check_format(self, description: str) -> None:
        where = f"The stream {self.name} on {self.connection.name}"
        if not (found := _DESCRIPTION.match(description)):
            raise StoreError(
                f"{where} is some other program's. Use another NATS account.", retriable=False
            )
        if int(found[1]) > FORMAT:
            raise StoreError(
                f"{where} was written by a newer HoloDeck (format {found[1]}; this one reads up "
                f"to {FORMAT}). It is untouched. Upgrade, or name another store.",
                retriable=False,
            )
