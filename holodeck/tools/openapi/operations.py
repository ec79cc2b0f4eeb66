"""Finds a spec's operations, and works out the arguments that a model gives each."""

import re
from collections import Counter
from collections.abc import Container, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from holodeck.messages.errors import ConfigError
from holodeck.tools.openapi.document import Document
from holodeck.tools.openapi.json_schema import Converter
from holodeck.tools.schemas import Schema, items, mapping, portable

SLOT = re.compile(r"\{([^{}]+)\}")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
JSON = re.compile(r"(application|text)/(.+\+)?json")
MAX_DESCRIPTION_CHARACTERS = 1024
"""Azure OpenAI refuses a longer one."""

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_PLACES = ("path", "query", "header", "cookie")
_ARGUMENT_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
"""Claude refuses any other."""


class Listing(Struct, frozen=True):
    """An operation as the spec has it. Only those that the agent uses are read further."""

    name: str
    method: str
    path: str
    operation: dict[str, Any]
    path_item: dict[str, Any]

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"


class Parameter(Struct, frozen=True):
    """Where a value goes in a request, and how it is written there."""

    name: str
    place: str
    style: str
    """One of OpenAPI's, or `json`."""
    explode: bool


class Body(Struct, frozen=True):
    """How a request's body is made from the arguments."""

    media_type: str
    label: str
    """For `Content-Type`. Some APIs tell their versions apart by a parameter of it."""
    argument: str | None
    """The argument that holds it, or None if its fields are arguments themselves."""
    encoding: dict[str, Any]
    """The styles and media types of a form's fields."""
    files: frozenset[str]
    """The fields that a multipart form sends as files."""


class Operation(Struct, frozen=True):
    """All that it takes to offer an operation to a model, and to make its request."""

    method: str
    path: str
    description: str
    schema: Schema
    parameters: dict[str, Parameter]
    """By the argument's name."""
    body: Body | None


def listings(document: Document) -> list[Listing]:
    """Each operation, named by its `operationId` or, lacking one of its own, by its route."""
    found = []
    for path, given in mapping(document.root.get("paths")).items():
        path_item = {} if path.startswith("x-") else document.resolved(given)
        for method in path_item:
            if method.lower() in _METHODS:
                operation = document.resolved(path_item[method])
                name = str(operation.get("operationId") or "").strip()
                found.append(Listing(name, method.upper(), path, operation, path_item))
    uses = Counter(listing.name for listing in found)
    return [
        listing
        if listing.name and uses[listing.name] == 1
        else replace(listing, name="_".join([listing.method.lower(), *_words(listing.path)]))
        for listing in found
    ]


def read(document: Document, listing: Listing, withheld: Container[tuple[str, str]]) -> Operation:
    """`withheld` has the place and lower-case name of each parameter that is not the model's."""
    converter = Converter(document)
    parameters: dict[str, Parameter] = {}
    properties: Schema = {}
    required = []
    for given in _parameters(document, listing):
        name, place = str(given["name"]), given["in"]
        if (place, name.lower()) in withheld:
            continue
        argument = _argument_name(name, place, properties)
        parameters[argument] = parameter(name, place, given)
        holder = mapping(next(iter(mapping(given.get("content")).values()), given))
        properties[argument] = _described(converter.convert(holder.get("schema", given)), given)
        if place == "path" or given.get("required") is True:
            required.append(argument)

    body = None
    request_body = document.resolved(listing.operation.get("requestBody"))
    if content := mapping(request_body.get("content")):
        body, fields, needed = _body(content, request_body, converter, properties)
        properties |= fields
        required += needed
    schema = {"type": "object", "properties": properties, "required": required}
    if definitions := converter.definitions():
        schema["$defs"] = definitions
    return Operation(listing.method, listing.path, _description(listing), schema, parameters, body)


def parameter(name: str, place: str, given: dict[str, Any]) -> Parameter:
    """The parameter, with OpenAPI's defaults for what `given` leaves out."""
    style = str(given.get("style") or ("simple" if place in ("path", "header") else "form"))
    if any(map(JSON.match, mapping(given.get("content")))):
        style = "json"
    return Parameter(name, place, style, bool(given.get("explode", style == "form")))


def _parameters(document: Document, listing: Listing) -> Iterator[dict[str, Any]]:
    """The operation's over the path's, over a plain one for each slot in the path."""
    slots = SLOT.findall(listing.path)
    found = {("path", name): {"name": name, "in": "path", "type": "string"} for name in slots}
    for owner in (listing.path_item, listing.operation):
        for given in map(document.resolved, items(owner.get("parameters"))):
            if "name" not in given:
                raise ConfigError("a parameter has no `name`.")
            if (place := str(given.get("in", "")).strip().lower()) not in _PLACES:
                raise ConfigError(
                    f"the parameter {given['name']} has `in: {place}`, "
                    "where only path, query, header and cookie are known."
                )
            found[place, str(given["name"])] = given | {"in": place}
    return (given for (place, name), given in found.items() if place != "path" or name in slots)


def _body(
    content: dict[str, Any], request_body: dict[str, Any], converter: Converter, taken: Schema
) -> tuple[Body, Schema, list[str]]:
    """The body, the arguments that it adds, and those of them that are required."""
    declared = min(content, key=_preference)
    media, media_type = mapping(content[declared]), _plain_type(declared)
    schema = converter.convert(media.get("schema"))
    if not JSON.fullmatch(media_type) and media_type not in (FORM, MULTIPART):
        schema = {"type": "string", "description": f"The request's body, as {media_type}"}
    merged = portable(schema | {"$defs": converter.definitions()})
    fields, needed = merged["properties"], merged.get("required", [])
    is_required = request_body.get("required") is True
    files = frozenset(name for name, field in fields.items() if _is_file(field))
    label = declared if JSON.match(declared) and "*" not in declared else media_type
    body = Body(media_type, label, None, mapping(media.get("encoding")), files)
    if (
        fields
        and (is_required or not needed)
        and not any(schema.get(key) for key in ("anyOf", "oneOf", "additionalProperties"))
        and all(_ARGUMENT_NAME.fullmatch(name) and name not in taken for name in fields)
    ):
        return body, fields, [name for name in needed if name in fields]
    name = _argument_name("body", "request", taken)
    whole = {name: _described(schema, request_body)}
    return replace(body, argument=name), whole, [name] if is_required else []


def _plain_type(declared: str) -> str:
    media_type = declared.partition(";")[0].strip().lower()
    is_open = media_type in ("*/*", "application/*", "application/*+json")
    return "application/json" if is_open else media_type


def _preference(declared: str) -> tuple[bool, ...]:
    kind = _plain_type(declared)
    return kind != "application/json", not JSON.fullmatch(kind), kind != FORM, kind != MULTIPART


def _is_file(schema: Any) -> bool:
    schema = mapping(schema)
    inner = [*items(schema.get("anyOf")), *filter(None, [schema.get("items")])]
    is_binary = schema.get("format") == "binary" or "contentMediaType" in schema
    return is_binary or any(map(_is_file, inner))


def _argument_name(name: str, place: str, taken: Container[str]) -> str:
    if not _ARGUMENT_NAME.fullmatch(name):
        name = "_".join(re.findall(r"[\w.-]+", name, re.ASCII))[:48] or place
    free, number = name, 1
    while free in taken:
        free, number = f"{name[:48]}_{place}{number if number > 1 else ''}", number + 1
    return free


def _words(path: str) -> list[str]:
    return re.findall(r"\w+", path)


def _described(schema: Schema, given: dict[str, Any]) -> Schema:
    description = given.get("description")
    return schema | {"description": description} if isinstance(description, str) else schema


def _description(listing: Listing) -> str:
    owners = listing.operation, listing.path_item
    texts = [owners[0].get(key) or owners[1].get(key) for key in ("summary", "description")]
    text = "\n".join(dict.fromkeys(str(each).strip() for each in texts if each)) or listing.route
    if len(text) > MAX_DESCRIPTION_CHARACTERS:
        return f"{text[: MAX_DESCRIPTION_CHARACTERS - 1]}…"
    return text
