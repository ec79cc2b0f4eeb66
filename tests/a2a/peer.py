"""Short names for what the official client does."""

import uuid

from a2a import types
from google.protobuf.json_format import MessageToDict, ParseDict


def message(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts} | fields


def state(task):
    return types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def answers(task):
    return [artifact.parts[0].text for artifact in task.artifacts]


def pending(task):
    return MessageToDict(task.status.message.parts[1].data)["pendingApprovals"]


def held(updates):
    """The state and the texts that a client holds after these updates."""
    texts = {each.artifact_id: each.parts[0].text for each in updates[0].task.artifacts}
    for update in (each.artifact_update for each in updates if each.HasField("artifact_update")):
        id = update.artifact.artifact_id
        texts[id] = (texts[id] if update.append else "") + update.artifact.parts[0].text
    return state(updates[-1].status_update), [*texts.values()]


async def until_text(stream):
    taken = [await anext(stream)]
    while not taken[-1].HasField("artifact_update"):
        taken.append(await anext(stream))
    return taken


async def rest(stream):
    return [update async for update in stream]


class Peer:
    def __init__(self, plain, streaming):
        self._plain, self._streaming = plain, streaming

    async def send(self, *parts, configuration=None, **fields):
        request = {"message": message(*parts, **fields), "configuration": configuration or {}}
        [update] = await rest(
            self._plain.send_message(ParseDict(request, types.SendMessageRequest()))
        )
        return update.task

    def stream(self, *parts, **fields):
        request = ParseDict({"message": message(*parts, **fields)}, types.SendMessageRequest())
        return self._streaming.send_message(request)

    async def get(self, task, **more):
        return await self._plain.get_task(types.GetTaskRequest(id=task.id, **more))

    async def list(self, **filters):
        return await self._plain.list_tasks(ParseDict(filters, types.ListTasksRequest()))

    async def cancel(self, task):
        return await self._plain.cancel_task(types.CancelTaskRequest(id=task.id))

    def subscribe(self, task):
        return self._streaming.subscribe(types.SubscribeToTaskRequest(id=task.id))
