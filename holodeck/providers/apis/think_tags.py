"""Parts a leading `<think>` block from the answer, wherever the chunks happen to break."""

from holodeck.messages.exchange import Reasoning

_OPENINGS = ("<think>", "<thought>")


class ThinkTags:
    """Text passes through here until `passed`. Only what may be part of a tag is held back."""

    def __init__(self) -> None:
        self.opening = ""
        """The tag that the reply began with, if any."""
        self.passed = False
        """The answer has begun, and a tag is now text like any other."""
        self._closed = False
        self._held = ""

    def split(self, text: str) -> list[str | Reasoning]:
        text, self._held = self._held + text, ""
        pieces: list[str | Reasoning] = []
        if not self.opening:
            start = text.lstrip()
            self.opening = next(filter(start.startswith, _OPENINGS), "")
            if self.opening:
                text = start.removeprefix(self.opening)
            elif any(opening.startswith(start) for opening in _OPENINGS) and len(text) < 100:
                self._held = text
                return []
            else:
                self.passed = True
                return [text]
        if not self._closed:
            closing = closing_of(self.opening)
            thought, found, text = text.partition(closing)
            self._closed = bool(found)
            if not found and (at := thought.rfind("<")) >= 0 and closing.startswith(thought[at:]):
                thought, self._held = thought[:at], thought[at:]
            pieces += [Reasoning(thought)] if thought else []
        if answer := text.lstrip():
            self.passed = True
            pieces.append(answer)
        return pieces

    def rest(self) -> list[str | Reasoning]:
        if not self._held:
            return []
        return [Reasoning(self._held) if self.opening else self._held]


def closing_of(opening: str) -> str:
    return f"</{opening[1:]}"


def with_thought(opening: str, reasoning: str, answer: str) -> str:
    """The text as the model wrote it."""
    return f"{opening}{reasoning}{closing_of(opening)}\n\n{answer}"
