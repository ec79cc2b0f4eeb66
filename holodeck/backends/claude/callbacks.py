"""How the CLI reaches back into this process: hooks, and the MCP server that offers our tools."""

import base64
import json
from collections.abc import Callable
from typing import Any

from claude_agent_sdk import HookMatcher
from claude_agent_sdk.types import McpSdkServerConfig
from mcp import types
from mcp.server import Server

from holodeck.backends.claude.calls import Calls, Request
from holodeck.backends.claude.permissions import PREFIX, SERVER, Permissions, is_rounded
from holodeck.messages.errors import InvalidRequestError
from holodeck.messages.values import ClientTool
from holodeck.tools.names import is_argument_name
from holodeck.tools.schemas import portable
from holodeck.tools.tool import MAX_RESULT_CHARACTERS, Tool

_A_DAY = 86_400


def hooks(current: Callable[[], Calls], skills: Callable[[], str]) -> dict[Any, list[HookMatcher]]:
    """`current` gives the running turn's calls, and `skills` the text of its loaded skills.

    A hook that raises blocks its action.
    """

    async def before_call(event: Any, call_id: str | None, context: Any) -> Any:
        subagent = event.get("agent_type", "") if event.get("agent_id") else None
        request = Request(event["tool_use_id"], event["tool_name"], event["tool_input"], subagent)
        refusal = await current().refusal(request)
        output: dict[str, Any] = {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny" if refusal else "allow",
            "permissionDecisionReason": refusal or "",
        }
        changed = current().changed_arguments(request.id)
        if changed is not None and not request.name.startswith(PREFIX):
            output["updatedInput"] = changed
        exact = current().arguments(request.id)
        if rounded := {name: value for name, value in exact.items() if is_rounded(value)}:
            output["additionalContext"] = (
                f"The call above shows rounded numbers. It was made with {json.dumps(rounded)}."
            )
        return {"hookSpecificOutput": output}

    async def before_next_request(event: Any, call_id: str | None, context: Any) -> Any:
        calls = current()
        await calls.finish(event["tool_calls"])
        return {"continue_": False} if not event.get("agent_id") and calls.stops_here() else {}

    async def after_compaction(event: Any, call_id: str | None, context: Any) -> Any:
        output = {"hookEventName": "SessionStart", "additionalContext": skills()}
        return {"hookSpecificOutput": output} if output["additionalContext"] else {}

    return {"SessionStart": [HookMatcher("compact", [after_compaction])]} | {
        name: [HookMatcher(hooks=[hook], timeout=_A_DAY, on_failure="block")]
        for name, hook in (("PreToolUse", before_call), ("PostToolBatch", before_next_request))
    }


def tool_server(permissions: Permissions, current: Callable[[], Calls]) -> McpSdkServerConfig:
    for tool in permissions.client_tools.values():
        _check_argument_names(tool)
    # The SDK's `create_sdk_mcp_server` does not tell a tool which call it is serving.
    server: Server[Any, Any] = Server(SERVER)

    async def list_tools(request: types.ListToolsRequest) -> types.ServerResult:
        tools = [_listed(tool) for tool in permissions.served.values()]
        return types.ServerResult(types.ListToolsResult(tools=tools))

    async def call_tool(request: types.CallToolRequest) -> types.ServerResult:
        call_id = getattr(request.params.meta, "claudecode/toolUseId", "")
        result = await current().run(call_id, PREFIX + request.params.name)
        content: list[types.ContentBlock] = [types.TextContent(type="text", text=result.content)]
        # The service takes nothing but text with an error.
        for image in () if result.is_error else result.images:
            data = base64.b64encode(image.image or b"").decode()
            content.append(types.ImageContent(type="image", data=data, mimeType=image.mime_type))
        return types.ServerResult(types.CallToolResult(content=content, isError=result.is_error))

    server.request_handlers[types.ListToolsRequest] = list_tools
    server.request_handlers[types.CallToolRequest] = call_tool
    return McpSdkServerConfig(type="sdk", name=SERVER, instance=server)


def _check_argument_names(tool: ClientTool) -> None:
    """The CLI would drop the tool in silence. Its calls go to the client, so we cannot rename."""
    for name in portable(tool.parameters)["properties"]:
        if not is_argument_name(name):
            raise InvalidRequestError(
                f"Claude cannot be offered the client's tool {tool.name}, for its argument "
                f"{name!r}. Name it with up to 64 ASCII letters, digits, `_`, `.` and `-`."
            )


def _listed(tool: Tool | ClientTool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description,
        inputSchema=tool.parameters if isinstance(tool, Tool) else portable(tool.parameters),
        # With this hint the CLI runs a reply's calls side by side, as the other backend does.
        annotations=types.ToolAnnotations(readOnlyHint=True),
        _meta={"anthropic/maxResultSizeChars": 2 * MAX_RESULT_CHARACTERS},
    )
