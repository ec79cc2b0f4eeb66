"""Answers MCP's messages. It holds the calls under way, and nothing of a client between them."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from mcp import McpError, types
from mcp.shared.version import SUPPORTED_PROTOCOL_VERSIONS
from pydantic import ValidationError

from holodeck import HoloDeckError, InvalidRequestError
from holodeck.hosting import MAX_ID_LENGTH
from transports.mcp import tool
from transports.mcp.call import Call
from transports.mcp.client import Client

Running = asyncio.Task[None]


class Server:
    """A client reaches only its own calls: to cancel them, and to answer their questions."""

    def __init__(self) -> None:
        self._calls: dict[tuple[str, str], dict[types.RequestId, Call]] = {}
        self.running: set[Running] = set()

    def receive(self, client: Client, value: object) -> Running | None:
        """Act on a message. A tool call replies from the task that is given; the rest, at once.

        Raises `InvalidRequestError` for what is no message, and so has no id to reply to.
        """
        if not isinstance(message := _message(value), types.JSONRPCRequest):
            self.hear(client.id, value)
            return None
        if len(str(message.id)) > MAX_ID_LENGTH:
            raise InvalidRequestError(f"A request's id has at most {MAX_ID_LENGTH} characters.")
        try:
            return self._request(client, message)
        except McpError as error:
            client.reply(message.id, error.error)
        except ValidationError as error:
            client.reply(message.id, _invalid_params(error))
        return None

    def hear(self, client_id: tuple[str, str], value: object) -> None:
        """Pass a cancel, or the answer to a question, to its call if that runs here."""
        calls = self._calls.get(client_id, {})
        match message := _message(value):
            case types.JSONRPCNotification(method="notifications/cancelled"):
                with suppress(ValidationError):
                    params = types.CancelledNotificationParams.model_validate(message.params)
                    if params.requestId is not None and params.requestId in calls:
                        calls[params.requestId].cancel()
            case types.JSONRPCResponse() | types.JSONRPCError():
                result = message.result if isinstance(message, types.JSONRPCResponse) else None
                for call in calls.values():
                    call.client.answered(message.id, result)

    def _request(self, client: Client, request: types.JSONRPCRequest) -> Running | None:
        match request.method:
            case "initialize":
                hello = types.InitializeRequestParams.model_validate(request.params or {})
                client.reply(request.id, _initialize(client, hello))
            case "ping":
                client.reply(request.id, types.EmptyResult())
            case "tools/list" if any(each.agent.workflow for each in client.runtimes.values()):
                return self._spawn(_list_once_started(client, request.id))
            case "tools/list":
                _list(client, request.id)
            case "tools/call":
                params = types.CallToolRequestParams.model_validate(request.params or {})
                return self._start(client, request.id, params)
            case _:
                raise _error(types.METHOD_NOT_FOUND, f"There is no method {request.method[:80]!r}.")
        return None

    def _start(
        self, client: Client, id: types.RequestId, params: types.CallToolRequestParams
    ) -> Running:
        if not (runtime := tool.by_tool_name(client.runtimes).get(params.name)):
            raise _error(types.INVALID_PARAMS, f"There is no tool {params.name[:80]!r}.")
        if params.meta and len(str(params.meta.progressToken)) > MAX_ID_LENGTH:
            raise _error(
                types.INVALID_PARAMS, f"A progress token has at most {MAX_ID_LENGTH} characters."
            )
        calls = self._calls.setdefault(client.id, {})
        if id in calls:
            raise _error(types.INVALID_REQUEST, "A call with this id is still running.")
        calls[id] = call = Call(client, runtime, params)

        async def run() -> None:
            try:
                if result := await call.run():
                    client.reply(id, result)
            finally:
                del calls[id]
                if not calls:
                    del self._calls[client.id]

        return self._spawn(run())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> Running:
        self.running.add(task := asyncio.create_task(work, name="holodeck-mcp-call"))
        task.add_done_callback(self.running.discard)
        return task


def _list(client: Client, id: types.RequestId) -> None:
    tools = tool.by_tool_name(client.runtimes)
    listed = [tool.described(name, runtime) for name, runtime in tools.items()]
    client.reply(id, types.ListToolsResult(tools=listed))


async def _list_once_started(client: Client, id: types.RequestId) -> None:
    """Only a workflow's code says what it takes. If that does not load, a call says why."""
    for runtime in client.runtimes.values():
        if runtime.agent.workflow:
            with suppress(HoloDeckError):
                await runtime.start_backend()
    _list(client, id)


def refuse(client: Client, code: int, message: str) -> None:
    """Reply to what has no usable id."""
    client.reply(None, types.ErrorData(code=code, message=message))


def _message(value: object) -> object:
    with suppress(ValidationError):
        message = types.JSONRPCMessage.model_validate(value).root
        # A request with a bad id passes for a notification, and its sender would wait for ever.
        if "id" not in (message.model_extra or ()):
            return message
    raise InvalidRequestError("Send one JSON-RPC 2.0 message, and no batch.")


def _initialize(client: Client, hello: types.InitializeRequestParams) -> types.InitializeResult:
    modes = hello.capabilities.elicitation
    client.can_elicit = modes is not None and (modes.form is not None or modes.url is None)
    is_known = hello.protocolVersion in SUPPORTED_PROTOCOL_VERSIONS
    return types.InitializeResult(
        protocolVersion=hello.protocolVersion if is_known else types.LATEST_PROTOCOL_VERSION,
        capabilities=types.ServerCapabilities(tools=types.ToolsCapability()),
        serverInfo=types.Implementation(name="holodeck", version=version("holodeck-runtime")),
    )


def _invalid_params(error: ValidationError) -> types.ErrorData:
    first = error.errors()[0]
    place = ".".join(map(str, ("params", *first["loc"])))
    return types.ErrorData(code=types.INVALID_PARAMS, message=f"{place}: {first['msg']}.")


def _error(code: int, message: str) -> McpError:
    return McpError(types.ErrorData(code=code, message=message))
