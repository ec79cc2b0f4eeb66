"""What stays of a batch's conversation once it is deleted, so that its input is not run again.

A receipt holds digests and a status, and none of the conversation's words.
"""

import re
import time
from contextlib import suppress
from hashlib import blake2s

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from holodeck.journal.conversation import Conversation
from holodeck.messages.values import Status
from holodeck.store import Batch, ConflictError, Key, Store

_OF_A_BATCH = re.compile("batch-[0-9a-f]{32}")


class Receipt(Struct, frozen=True):
    digest: str
    """Of the input's content. The batch gave it to the first message as its id."""
    status: Status


def session_id(input_id: str) -> str:
    return f"batch-{blake2s(input_id.encode(), digest_size=16).hexdigest()}"


async def leave(store: Store, key: Key, conversation: Conversation, *, is_pruned: bool) -> None:
    """Call it before deleting. Whoever deletes a run that did not complete may start it afresh."""
    first = next(iter(conversation.turns.values()), None)
    if not (first and (message := first.accepted.message) and _OF_A_BATCH.fullmatch(key.id)):
        return
    status = "interrupted" if first.run.open_turn else first.run.status
    if is_pruned or status == "completed":
        key, body = _key(key), msgspec.json.encode(Receipt(message.id or "", status))
        with suppress(ConflictError):  # Another process is deleting it too.
            await store.append(key, await store.seq(key), Batch(body, "", time.time()))


async def find(store: Store, key: Key) -> Receipt | None:
    bodies = (await store.latest(_key(key))).bodies
    return msgspec.json.decode(bodies[-1], type=Receipt) if bodies else None


def _key(session: Key) -> Key:
    return replace(session, kind="receipt")
