"""Makes an operation's HTTP request from a model's arguments, which stay text wherever they go."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

import httpx

from holodeck.tools.arguments import invalid
from holodeck.tools.leniency import takes_null
from holodeck.tools.openapi.operations import (
    FORM,
    JSON,
    MULTIPART,
    SLOT,
    Body,
    Operation,
    Parameter,
    parameter,
)
from holodeck.tools.schemas import mapping
from holodeck.tools.tool import ToolError

HEADER_VALUE = re.compile(r"[\t -~]*")

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
_Values = list[tuple[Parameter, Any]]


def build(
    operation: Operation,
    arguments: dict[str, Any],
    server: httpx.URL,
    headers: dict[str, str],
    paths: Sequence[str],
) -> httpx.Request:
    """The request, or a `ToolError`. `paths` are all that the spec has."""
    given = _checked(operation, arguments)
    values: dict[str, _Values] = {"path": [], "query": [], "header": [], "cookie": []}
    for name, each in operation.parameters.items():
        if (value := given.pop(name, None)) is not None:
            values[each.place].append((each, _json(value) if each.style == "json" else value))

    path = _path(operation.path, values["path"], paths)
    # An object's keys become names too, and must not replace a key that the agent file gives.
    ours = {_encoded(name) for name in server.params}
    pairs = [pair for pair in _pairs(values["query"]) if pair.partition("=")[0] not in ours]
    prefix, _, fixed = server.raw_path.decode().partition("?")
    path, _, in_path = path.partition("?")
    query = "&".join(filter(None, [fixed, in_path, *pairs]))
    target = f"{prefix.rstrip('/')}/{path.removeprefix('/')}{'?' if query else ''}{query}"

    sent = httpx.Headers({each.name: _header(each, value) for each, value in values["header"]})
    sent.update(headers)
    content = _content(operation.body, given, sent) if operation.body else {}
    cookies = [f"{_encoded(each.name)}={_listed(value)}" for each, value in values["cookie"]]
    if cookies:
        sent["cookie"] = "; ".join([*sent.get_list("cookie"), *cookies])
    url = server.copy_with(raw_path=target.encode())
    return httpx.Request(operation.method, url, headers=sent, **content)


def _checked(operation: Operation, arguments: dict[str, Any]) -> dict[str, Any]:
    """Only which arguments there are is checked. The API knows best what their values may be."""
    schema = operation.schema
    known, required = schema["properties"], schema["required"]
    # Models often send null for an argument that they mean to leave out.
    given = {
        name: value
        for name, value in arguments.items()
        if value is not None
        or (name not in operation.parameters and takes_null(known.get(name), schema))
    }
    mistakes = [(name, "is required") for name in required if name not in given]
    mistakes += [(name, "is not an argument of this tool") for name in given if name not in known]
    if mistakes:
        raise invalid([((name,), mistake) for name, mistake in mistakes])
    return given


def _path(template: str, values: _Values, paths: Sequence[str]) -> str:
    written = {each.name: _segment(each, value) for each, value in values}
    # Some specs tell operations on one path apart by a `#suffix`.
    pieces = SLOT.split(template.partition("#")[0])
    path = "".join(
        written[piece] if index % 2 else quote(piece, safe="/%:@!$&'()*+,;=?")
        for index, piece in enumerate(pieces)
    )
    # Many servers decode `%2F` before they route, so encoding alone does not hold a value in place.
    decoded = unquote(path.partition("?")[0]).replace("\\", "/")
    leaves = "" in written.values() or not {".", ".."}.isdisjoint(decoded.split("/"))
    rivals = (other for other in paths if other != template and _outranks(other, template))
    if leaves or (written and any(_matches(other, decoded) for other in rivals)):
        raise ToolError(
            f"Invalid arguments. {', '.join(written)}: would lead to another path than {template}"
        )
    return path


def _outranks(other: str, template: str) -> bool:
    """Whether a server would pick `other` for a path that fits both, as `/me` over `/{id}`."""

    def rank(path: str) -> tuple[int, int]:
        return path.rstrip("/").count("/"), len(SLOT.sub("", path.rstrip("/")))

    return rank(other) > rank(template)


def _matches(template: str, path: str) -> bool:
    literals = SLOT.split(template.rstrip("/"))[::2]
    return bool(re.fullmatch("[^/]+".join(map(re.escape, literals)), path.rstrip("/")))


def _segment(each: Parameter, value: Any) -> str:
    if each.style == "matrix":
        return "".join(f";{pair}" for pair in _pairs([(each, value)]))
    if each.style == "label":
        return "." + _listed(value, "." if each.explode else ",", each.explode)
    return _listed(value, ",", each.explode)


def _header(each: Parameter, value: Any) -> str:
    if not HEADER_VALUE.fullmatch(text := unquote(_listed(value, ",", each.explode))):
        raise invalid([((each.name,), "a header takes one line of ASCII text")])
    return text.strip()


def _pairs(values: _Values) -> Iterator[str]:
    """`name=value`, encoded, as a query or a form has them."""
    for each, value in values:
        if each.style == "deepObject":
            yield from _deep_pairs(each.name, value)
        elif each.explode and isinstance(value, dict):
            yield from _pairs([(parameter(k, "query", {}), v) for k, v in _present(value)])
        elif each.explode and isinstance(value, list):
            yield from (f"{_encoded(each.name)}={_encoded(item)}" for item in value)
        else:
            yield f"{_encoded(each.name)}={_listed(value, _DELIMITERS.get(each.style, ','))}"


def _deep_pairs(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in _present(value) if isinstance(value, dict) else enumerate(value):
            yield from _deep_pairs(f"{name}[{key}]", item)
    else:
        yield f"{_encoded(name)}={_encoded(value)}"


def _listed(value: Any, delimiter: str = ",", explode: bool = False) -> str:
    if isinstance(value, dict):
        between = "=" if explode else delimiter
        return delimiter.join(between.join(map(_encoded, pair)) for pair in _present(value))
    return delimiter.join(map(_encoded, value if isinstance(value, list) else [value]))


def _content(body: Body, given: dict[str, Any], headers: httpx.Headers) -> dict[str, Any]:
    """The body as keywords of a request. Its type goes in `headers`, where a form's prevails."""
    if body.argument and body.argument not in given:
        return {}
    value = given[body.argument] if body.argument else given
    if body.media_type in (FORM, MULTIPART) and not isinstance(value, dict):
        raise invalid([((str(body.argument),), "must be an object")])
    if body.media_type == MULTIPART:
        headers.pop("content-type", None)  # httpx writes it, with the boundary.
        parts = [
            (name, (name if name in body.files else None, _text(item), _type_of(body, name, item)))
            for name, field in _present(value)
            for item in (field if isinstance(field, list) else [field])
        ]
        return {"files": parts}
    if body.media_type == FORM:
        headers["content-type"] = FORM
        fields = [_form_field(body, name, field) for name, field in _present(value)]
        return {"content": "&".join(_pairs(fields))}
    headers.setdefault("content-type", body.label)
    return {"content": _json(value) if JSON.fullmatch(body.media_type) else _text(value)}


def _type_of(body: Body, name: str, value: object) -> str | None:
    """A field's media type: the first that the spec names exactly, or else OpenAPI's default."""
    declared = str(mapping(body.encoding.get(name)).get("contentType", "")).split(",")
    exact = (each.strip() for each in declared if each.strip() and "*" not in each)
    return next(exact, "application/json" if isinstance(value, dict) else None)


def _form_field(body: Body, name: str, value: Any) -> tuple[Parameter, Any]:
    encoding = mapping(body.encoding.get(name))
    is_json = JSON.match(str(encoding.get("contentType"))) and "style" not in encoding
    return parameter(name, "query", encoding), _json(value) if is_json else value


def _present(fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in fields.items() if value is not None)


def _encoded(value: Any) -> str:
    return quote(_text(value), safe="", errors="replace")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
