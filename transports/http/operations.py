"""What a route is: one declaration, from which both the router and the OpenAPI document come."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, unquote

import msgspec
from blacksheep import Content, Request, Response

from holodeck import Caller, HoloDeckError, InvalidRequestError, NotFoundError, Runtime, Session
from holodeck.hosting import ALL_PARTS, VISITORS_PARTS, Part, is_visitor
from holodeck.hosting.showing import showing
from transports.http.problems import problem_response

ADMIN_ROLE = "admin"
AGENT_PREFIX = "/agent/{name}"

T = TypeVar("T")


@dataclass(slots=True)
class Exchange:
    """One request, who sent it, and to which agent."""

    runtime: Runtime
    """The agent that the path names, or else the first."""
    request: Request
    caller: Caller
    served: dict[str, Runtime]
    """All the server's agents, by name."""
    is_private: bool = False
    """Whether nobody but whoever runs the server can have sent it."""
    is_keyless: bool = False
    """Whether the server asks nobody who they are."""

    @property
    def may_inspect(self) -> bool:
        """Whether the caller may see what the model was sent, and why the server failed."""
        return self.is_private or ADMIN_ROLE in self.caller.roles

    @property
    def is_operator(self) -> bool:
        """Whether the caller may read and act on everyone's conversations with this agent."""
        return self.is_private or not {*self.runtime.agent.operators}.isdisjoint(self.caller.roles)

    @property
    def may_see_stats(self) -> bool:
        """Whether the caller may know how busy the server is."""
        return self.may_inspect or self.is_keyless or self.is_operator

    @property
    def shown(self) -> tuple[Part, ...]:
        """What the caller gets beside a reply's text."""
        if (named := self.runtime.agent.show) is not None:
            return named
        return VISITORS_PARTS if is_visitor(self.caller.owner) else ALL_PARTS

    @property
    def addressed(self) -> dict[str, Runtime]:
        """For a route that can speak for many: the agent that the path names, or else all."""
        is_named = "name" in (self.request.route_values or ())
        return {self.runtime.agent.name: self.runtime} if is_named else self.served

    @property
    def base_path(self) -> str:
        """What precedes the path of another of this agent's routes, in an address for a client."""
        own = f"/agent/{quote(self.runtime.agent.name, safe='')}" if len(self.served) > 1 else ""
        return root_path(self.request) + own

    @property
    def base_url(self) -> str:
        """`base_path`, after the server as this client knows it."""
        scheme = forwarded(self.request, b"proto") or self.request.scope.get("scheme", "http")
        host = forwarded(self.request, b"host") or self.header(b"host") or "localhost"
        return f"{scheme}://{host}{self.base_path}"

    def path(self, name: str) -> str:
        return (self.request.route_values or {})[name] or ""

    def header(self, name: bytes) -> str | None:
        value = self.request.get_first_header(name)
        return value.decode("latin-1") if value else None

    def query(self, kind: type[T]) -> T:
        fields = dict(parse_qsl(self.request.scope["query_string"].decode(errors="replace"), True))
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
        return showing(session, self.shown)


@dataclass(frozen=True, slots=True)
class Operation:
    """The handler's docstring is the operation's summary and description.

    It is served at `path`, and for each agent under `/agent/{name}`.
    """

    method: str
    path: str
    handler: Callable[[Exchange], Awaitable[Response]]
    body: object = None
    """The type of a JSON body."""
    example: Mapping[str, Any] | None = None
    """A body that works as it is, for `/docs` to offer."""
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


def find_agent(served: dict[str, Runtime], name: str) -> Runtime:
    if runtime := served.get(name):
        return runtime
    if len(served) == 1:
        raise NotFoundError(f"The agent here is {next(iter(served))!r}, not {name!r}.")
    raise NotFoundError(f"No agent here is named {name!r}. /agents lists them.")


def root_path(request: Request) -> str:
    """What precedes every route for this client: a proxy's prefix, and then an outer app's."""
    mount = quote(request.scope.get("root_path", "").rstrip("/"))
    prefix = quote(f"/{unquote(forwarded(request, b'prefix')).strip('/')}".rstrip("/"))
    # An ASGI server may have been told of the same prefix, as by uvicorn's `--root-path`.
    return mount if f"{mount}/".startswith(f"{prefix}/") else prefix + mount


def forwarded(request: Request, name: bytes) -> str:
    """What the outermost proxy says in `X-Forwarded-<name>`, or else nothing."""
    value = request.get_first_header(b"x-forwarded-" + name) or b""
    return value.decode(errors="replace").partition(",")[0].strip()


def json_response(body: object, status: int = 200) -> Response:
    content = Content(b"application/json", msgspec.json.encode(body))
    return Response(status, [(b"cache-control", b"no-store")], content)
