"""The objects of A2A 1.0, in the JSON form of its Protocol Buffers."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

VERSION = "1.0"

State = Literal[
    "TASK_STATE_UNSPECIFIED",
    "TASK_STATE_SUBMITTED",
    "TASK_STATE_WORKING",
    "TASK_STATE_INPUT_REQUIRED",
    "TASK_STATE_AUTH_REQUIRED",
    "TASK_STATE_COMPLETED",
    "TASK_STATE_FAILED",
    "TASK_STATE_CANCELED",
    "TASK_STATE_REJECTED",
]
HistoryLength = Annotated[int, Meta(ge=0)] | None


class _Object(Struct, rename="camel", omit_defaults=True):
    pass


class Part(_Object):
    """Its content is one of `text`, `raw` (base64), `url` and `data`."""

    text: str | None = None
    raw: str | None = None
    url: str | None = None
    data: Any | UnsetType = UNSET
    filename: str | None = None
    media_type: str | None = None


class Message(_Object):
    message_id: str
    role: Literal["ROLE_USER", "ROLE_AGENT"]
    parts: list[Part]
    context_id: str | None = None
    task_id: str | None = None


class Artifact(_Object):
    artifact_id: str
    name: str
    parts: list[Part]


class Status(_Object):
    state: State
    timestamp: datetime
    message: Message | None = None


class Task(_Object):
    id: str
    context_id: str
    status: Status
    artifacts: list[Artifact] | None = None
    history: list[Message] | None = None
    metadata: dict[str, Any] | None = None


class StatusUpdate(_Object):
    task_id: str
    context_id: str
    status: Status
    metadata: dict[str, Any] | None = None


class ArtifactUpdate(_Object):
    task_id: str
    context_id: str
    artifact: Artifact
    append: bool = False
    last_chunk: bool = False


class Update(_Object):
    """An item of a stream, or what `SendMessage` gives. It has one of these."""

    task: Task | None = None
    status_update: StatusUpdate | None = None
    artifact_update: ArtifactUpdate | None = None


class TaskPage(_Object):
    tasks: list[Task]
    next_page_token: str
    page_size: int
    total_size: int


class SendOptions(_Object):
    accepted_output_modes: list[str] | None = None
    history_length: HistoryLength = None
    return_immediately: bool | None = None
    task_push_notification_config: dict[str, Any] | None = None


class SendParams(_Object):
    message: Message
    configuration: SendOptions | None = None


class TaskParams(_Object):
    id: str
    history_length: HistoryLength = None


class ListParams(_Object):
    context_id: str | None = None
    status: State | None = None
    page_size: Annotated[int, Meta(ge=1, le=100)] | None = None
    page_token: str | None = None
    history_length: HistoryLength = None
    status_timestamp_after: Annotated[datetime, Meta(tz=True)] | None = None
    include_artifacts: bool | None = None
