"""Makes a tool's result of a remote task that has ended, or waits."""

import json
from collections.abc import Sequence
from contextlib import suppress

from a2a.types import Message, Part, Role, Task, TaskState
from google.protobuf.json_format import MessageToDict

from holodeck.attachments import fit_image
from holodeck.messages.errors import InvalidFileError, TooLargeError
from holodeck.messages.values import Attachment
from holodeck.tools.tool import MAX_RESULT_IMAGES, Output, ToolError

_FAILURES = {
    TaskState.TASK_STATE_FAILED: "The agent failed.",
    TaskState.TASK_STATE_CANCELED: "The agent's task was cancelled.",
    TaskState.TASK_STATE_REJECTED: "The agent declined the task.",
    TaskState.TASK_STATE_AUTH_REQUIRED: "The agent needs a sign-in that it has not been given.",
}


def words(message: Message) -> str:
    return "\n".join(part.text for part in message.parts if part.text)


def asks_a_question(task: Task) -> bool:
    """Whether the model may answer the task. An approval is a person's to give."""
    return task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED and _approvals(task) is None


async def result(task: Task, *, was_sent: bool) -> Output:
    state, status = task.status.state, task.status.message
    if state in _FAILURES:
        raise ToolError(f"{_FAILURES[state]} {words(status)}".strip())
    if (calls := _approvals(task)) is not None:
        raise ToolError(
            f"Not done yet: the agent waits for a person to approve {calls} on its own server. "
            f"You cannot approve it. To learn the outcome later, call with task_id {task.id!r}."
        )
    reader = _Reader()
    groups = [*(each.parts for each in task.artifacts), status.parts]
    if not any(groups):
        groups = [each.parts for each in task.history if each.role == Role.ROLE_AGENT][-1:]
    texts = [await reader.read(parts) for parts in groups]
    if not was_sent:
        texts.insert(0, "[The task took no message. This is how it stands.]")
    if state == TaskState.TASK_STATE_INPUT_REQUIRED:
        texts.append(f"[The agent waits for your answer. Give it with task_id {task.id!r}.]")
    if reason := MessageToDict(task.metadata).get("finishReason"):
        texts.append(f"[The answer is not whole: {reason}]")
    return Output("\n\n".join(filter(None, texts)) or "[No answer]", tuple(reader.images))


def _approvals(task: Task) -> str | None:
    """The calls that a HoloDeck server waits on."""
    for part in task.status.message.parts:
        if "pendingApprovals" in part.data.struct_value.fields:
            calls = MessageToDict(part.data.struct_value)["pendingApprovals"]
            return ", ".join(str(call.get("name")) for call in calls) or "a call"
    return None


class _Reader:
    def __init__(self) -> None:
        self.images: list[Attachment] = []

    async def read(self, parts: Sequence[Part]) -> str:
        """A streamed text is many parts, with nothing between them."""
        pieces = [p.text if p.HasField("text") else f"\n{await self._other(p)}\n" for p in parts]
        return "".join(pieces).strip()

    async def _other(self, part: Part) -> str:
        name = part.filename or "a file"
        if part.HasField("data"):
            return json.dumps(_with_integers(MessageToDict(part.data)), ensure_ascii=False)
        if part.url:
            return f"[{name}: {part.url}]"
        if part.media_type.startswith("text/"):
            return f"[{name}]\n{part.raw.decode(errors='replace')}"
        if part.media_type.startswith("image/") and len(self.images) < MAX_RESULT_IMAGES:
            with suppress(InvalidFileError, TooLargeError):
                self.images.append(await fit_image(name, part.raw))
                return f"[image {len(self.images)}]"
        return f"[{name}, {len(part.raw):,} bytes, not shown]"


def _with_integers(value: object) -> object:
    """Protocol Buffers read every number as a float, and order 7.0 is not order 7."""
    match value:
        case dict():
            return {key: _with_integers(value[key]) for key in sorted(value)}
        case list():
            return [*map(_with_integers, value)]
        case float() if value.is_integer() and abs(value) <= 2**53:
            return int(value)
    return value
