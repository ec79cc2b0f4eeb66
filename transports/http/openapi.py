"""Makes the OpenAPI document from the operations and their types."""

import inspect
import re
from collections.abc import Callable, Sequence
from http import HTTPStatus
from importlib.metadata import version
from types import UnionType
from typing import Annotated, Any, get_args

import msgspec
from pydantic import BaseModel

from holodeck import Agent
from holodeck.hosting import MAX_ID_LENGTH
from transports.http.operations import Operation
from transports.http.problems import PROBLEM_TYPE, STATUSES, Problem
from transports.messages import longest_message

Json = dict[str, Any]
_REFERENCE = "#/components/schemas/"
_ID = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)]


def document(agents: list[Agent], operations: Sequence[Operation], *, secured: bool) -> Json:
    components: Json = {}

    def schema(kind: object) -> Json:
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            # The prefix keeps another package's names apart from ours.
            found = kind.model_json_schema(ref_template=_REFERENCE + "AgUi{model}")
            components.update({f"AgUi{n}": part for n, part in found.pop("$defs").items()})
            return found
        if isinstance(kind, UnionType):  # msgspec describes only unions whose members have tags.
            return {"anyOf": [schema(member) for member in get_args(kind)]}
        (found,), parts = msgspec.json.schema_components([kind], ref_template=_REFERENCE + "{name}")
        components.update(parts)
        return found

    paths: dict[str, Json] = {}
    names = [agent.name for agent in agents]
    longest = max(map(longest_message, agents))
    for operation in operations:
        described = _operation(operation, names, schema, secured=secured and operation.needs_key)
        for content in described.get("requestBody", {}).get("content", {}).values():
            named = content["schema"].get("$ref", "").removeprefix(_REFERENCE)
            _limit_message(components.get(named, content["schema"]), longest)
        paths.setdefault(operation.path, {})[operation.method.lower()] = described
    keys = {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}} if secured else {}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": ", ".join(names),
            "description": "\n\n".join(filter(None, (agent.description for agent in agents))),
            "version": version("holodeck-runtime"),
        },
        "paths": paths,
        "components": {"schemas": components, **keys},
    }


def _limit_message(body: Json, longest: int) -> None:
    """The limit is a setting, so no type can carry it."""
    if (text := body.get("properties", {}).get("message", {})).get("type") == "string":
        body["properties"] = body["properties"] | {"message": text | {"maxLength": longest}}


def _operation(
    operation: Operation, names: list[str], schema: Callable[[object], Json], *, secured: bool
) -> Json:
    summary, _, description = (inspect.getdoc(operation.handler) or "").partition("\n\n")
    agent = {"type": "string", "enum": names}
    not_ids = {"name": agent, "model": agent, "approval_id": {"type": "string"}}
    in_path = [
        {"name": name, "in": "path", "required": True}
        | {"schema": not_ids.get(name) or schema(_ID)}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    optional = [
        {"name": name, "in": "header" if name[0].isupper() else "query", "schema": schema(kind)}
        for name, kind in operation.parameters.items()
    ]
    described: Json = {
        "operationId": "_".join(re.findall(r"\w+", f"{operation.method.lower()} {operation.path}")),
        "tags": [operation.handler.__module__.split(".")[2]],
        "summary": summary.removesuffix("."),
        "description": description,
        "parameters": in_path + optional,
        "responses": _responses(operation, schema, secured=secured),
    }
    if operation.body:
        example = {"example": operation.example} if operation.example else {}
        content = {"application/json": {"schema": schema(operation.body), **example}}
        described["requestBody"] = {"required": True, "content": content}
    elif operation.form:
        content = {"multipart/form-data": {"schema": dict(operation.form)}}
        described["requestBody"] = {"required": True, "content": content}
    return described | ({"security": [{"key": []}]} if secured else {})


def _responses(operation: Operation, schema: Callable[[object], Json], *, secured: bool) -> Json:
    responses: dict[int, Json] = {}
    for status, kind in operation.replies.items():
        responses[status] = {"description": HTTPStatus(status).phrase}
        if kind:
            responses[status]["content"] = {"application/json": {"schema": schema(kind)}}
    for status, headers in operation.reply_headers.items():
        responses[status]["headers"] = {
            name: {"description": meaning, "required": True, "schema": {"type": "string"}}
            for name, meaning in headers.items()
        }
    if operation.events is not None:
        content = responses.setdefault(200, {"description": "OK"}).setdefault("content", {})
        events = [_event(name, schema(kind)) for name, kind in operation.events.items()]
        content["text/event-stream"] = {"schema": {"oneOf": events} if events else {}}
    for status in (*operation.errors, 403, *([401, 503] if secured else [])):
        if status in responses:
            continue
        own_type = operation.error_type if status != 403 else None
        codes = " or ".join(f"`{code}`" for code, its in STATUSES.items() if its == status)
        responses[status] = {
            "description": HTTPStatus(status).phrase if own_type else codes,
            "content": {
                "application/json" if own_type else PROBLEM_TYPE: {
                    "schema": schema(own_type or Problem)
                }
            },
        }
    if 429 in responses:
        meaning = "Seconds to wait. It is missing when a single turn reached its own limit."
        responses[429]["headers"] = {
            "Retry-After": {"description": meaning, "schema": {"type": "integer"}}
        }
    return {str(status): responses[status] for status in sorted(responses)}


def _event(name: str, data: Json) -> Json:
    text = {"type": "string", "contentMediaType": "application/json", "contentSchema": data}
    return {
        "title": name,
        "type": "object",
        "required": ["event", "data"],
        "properties": {"id": {"type": "string"}, "event": {"const": name}, "data": text},
    }
