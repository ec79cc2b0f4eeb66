"""A task's files, each as an artifact."""

import base64
from collections.abc import Mapping

from transports.files import carried
from transports.http.a2a import wire
from transports.http.a2a.tasks import Task
from transports.http.operations import Exchange


async def with_contents(exchange: Exchange, task: Task) -> list[wire.Artifact]:
    files = task.run.reply.files if task.run.reply else ()
    return artifacts(exchange, task, await carried(exchange.runtime, exchange.caller.owner, files))


def artifacts(exchange: Exchange, task: Task, contents: Mapping[str, bytes]) -> list[wire.Artifact]:
    """One that `contents` lacks has its address in place of its bytes."""
    found = []
    for file in task.run.reply.files if task.run.reply else ():
        part = wire.Part(filename=file.name, media_type=file.mime_type)
        if file.id in contents:
            part.raw = base64.b64encode(contents[file.id]).decode()
        else:
            part.url = f"{exchange.base_url}/files/{file.id}"
        found.append(wire.Artifact(file.id, file.name, [part]))
    return found
