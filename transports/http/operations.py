"""What a route is: one declaration, from which both the router and the OpenAPI document come."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote

import msgspec
from blacksheep import Content, Request, Response

from holodeck import Caller, HoloDeckError, InvalidRequestError, NotFoundError, Runtime, Session
from transports.http.problems import problem_response

T = TypeVar("T")


@dataclass(slots=True)
class Exchange:
    """One request, and who sent it."""

    runtime: Runtime
    request: Request
    caller: Caller

    def path(self, name: str) -> str:
        return (self.request.route_values or {})[name] or ""

    def header(self, name: bytes) -> str | None:
        value = self.request.get_first_header(name)
        return value.decode("latin-1") if value else None

    def query(self, kind: type[T]) -> T:
        fields = dict(parse_qsl(self.request.scope["query_string"].decode("latin-1"), True))
        try:
            return msgspec.convert(fields, kind, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidRequestError(f"The query is not valid: {error}") from None

    def session(self, session_id: str | None, **options: Any) -> Session:
        """The caller's session, which the request's log line then names."""
        caller = self.caller
        session = self.runtime.session(
            session_id,
            owner=caller.owner,
            roles=caller.roles,
            claims=caller.claims,
            token=caller.token,
            **options,
        )
        self.request.scope["holodeck.session_id"] = session.id  # type: ignore[typeddict-unknown-key]
        return session

    def require_agent(self) -> None:
        if (name := self.path("name")) != self.runtime.agent.name:
            raise NotFoundError(f"The agent here is {self.runtime.agent.name!r}, not {name!r}.")


@dataclass(frozen=True, slots=True)
class Operation:
    """The handler's docstring is the operation's summary and description."""

    method: str
    path: str
    handler: Callable[[Exchange], Awaitable[Response]]
    body: object = None
    """The type of a JSON body."""
    form: Mapping[str, Any] | None = None
    """The schema of a multipart body."""
    parameters: Mapping[str, object] = field(default_factory=dict)
    """The types of optional parameters. A capitalised name is a header's."""
    replies: Mapping[int, object] = field(default_factory=dict)
    """The type of the JSON reply for each status, or None where there is no body."""
    reply_headers: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    """For a status, what each of its headers means."""
    events: Mapping[str, object] | None = None
    """The data of each event, if the reply may be a stream."""
    errors: tuple[int, ...] = ()
    error_type: object = None
    """The type of an error's body, where it is not a problem."""
    refuse: Callable[[HoloDeckError, Runtime], Response] = problem_response
    needs_key: bool = True


def mount_path(request: Request) -> str:
    """The prefix under which an outer app has mounted this one, or else nothing."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


def json_response(body: object, status: int = 200) -> Response:
    content = Content(b"application/json", msgspec.json.encode(body))
    return Response(status, [(b"cache-control", b"no-store")], content)
