"""Listens, beside a chat, for a person who takes the conversation over from another process."""

import asyncio
from contextlib import suppress

from rich.text import Text

from holodeck import HoloDeckError, Message, Session, Takeover
from transports.cli.terminal.safe_text import safe

_RETRY_AFTER = 1.0
_CHANGES = {
    "requested": "A person has been asked to join.",
    "active": "A person has the conversation. The agent says nothing for now.",
    None: "The agent answers again.",
}


class PersonWatch:
    def __init__(self, session: Session) -> None:
        self.has_news = asyncio.Event()
        self._session = session
        self._lines: list[Text] = []
        self._status: str | None = None
        self._task: asyncio.Task[None] | None = None

    def start(self, after: str | None = None) -> None:
        """Once the conversation exists. What was said up to the turn `after` is no news."""
        self._task = self._task or asyncio.create_task(self._listen(after), name="holodeck-person")

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def take_news(self) -> list[Text]:
        self.has_news.clear()
        lines, self._lines = self._lines, []
        return lines

    async def _listen(self, after: str | None) -> None:
        while True:
            with suppress(HoloDeckError):  # The store, or the conversation, may be away.
                async for news in self._session.watch(after):
                    after = news.id if isinstance(news, Message) else after
                    self._note(news)
            await asyncio.sleep(_RETRY_AFTER)

    def _note(self, news: Takeover | Message | None) -> None:
        if isinstance(news, Message):
            self._lines.append(Text.assemble(("Person: ", "bold magenta"), safe(news.content)))
        elif (status := news.status if news else None) != self._status:
            self._status = status
            self._lines.append(Text(_CHANGES[status], "dim"))
        if self._lines:
            self.has_news.set()
