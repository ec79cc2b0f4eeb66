"""An MCP client, as the server sees it: who it is, and how to tell or ask it something."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec
from mcp import types
from pydantic import BaseModel, ValidationError
from ulid import ULID

from holodeck import Runtime, Session

Json = dict[str, Any]
ANSWER_SECONDS = 600.0
"""How long a person has for a question. After that the request waits in the inbox alone."""


class Client:
    """One way back to a client: standard output, or the response to one HTTP request.

    `id` is the same for all the ways of one client and owner. `write` takes a line of JSON.
    """

    def __init__(
        self,
        id: tuple[str, str],
        runtimes: dict[str, Runtime],
        open_session: Callable[[Runtime, str | None], Session],
        write: Callable[[bytes], None],
        *,
        can_elicit: bool = False,
    ) -> None:
        self.id = id
        self.runtimes = runtimes
        self.open_session = open_session
        self.can_elicit = can_elicit
        self._write = write
        self._questions: dict[object, asyncio.Future[Json | None]] = {}

    def reply(self, id: types.RequestId | None, outcome: BaseModel) -> None:
        self._send(
            id=id, **{"error" if isinstance(outcome, types.ErrorData) else "result": outcome}
        )

    def notify(self, method: str, params: BaseModel) -> None:
        self._send(method=f"notifications/{method}", params=params)

    async def elicit(self, message: str, schema: Json) -> types.ElicitResult | None:
        """What the client's user says, or None if they cannot be asked or do not answer."""
        if not self.can_elicit:
            return None
        id, answer = str(ULID()), asyncio.get_running_loop().create_future()
        self._questions[id] = answer
        params = types.ElicitRequestFormParams(message=message, requestedSchema=schema)
        self._send(id=id, method="elicitation/create", params=params)
        try:
            return types.ElicitResult.model_validate(await asyncio.wait_for(answer, ANSWER_SECONDS))
        except (TimeoutError, ValidationError):
            return None
        finally:
            if self._questions.pop(id, None):
                self.notify("cancelled", types.CancelledNotificationParams(requestId=id))

    def answered(self, id: object, result: Json | None) -> None:
        if (answer := self._questions.pop(id, None)) and not answer.done():
            answer.set_result(result)

    def leave(self) -> None:
        """No answer can come any more. Its turns go on."""
        self.can_elicit = False
        for id in [*self._questions]:
            self.answered(id, None)

    def _send(self, **fields: object) -> None:
        self._write(msgspec.json.encode({"jsonrpc": "2.0", **fields}, enc_hook=_plain))


def _plain(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)
