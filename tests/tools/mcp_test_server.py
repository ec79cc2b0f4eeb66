"""A real MCP server for tests: `python mcp_test_server.py [http|sse LISTENING_FD]`."""

import io
import os
import signal
import socket
import sys
from pathlib import Path

import anyio
import PIL.Image
import uvicorn
from mcp import types
from mcp.server.fastmcp import Context, FastMCP, Image

server = FastMCP("test", instructions="Echo before all else.", log_level="ERROR")
cancelled = anyio.Event()


@server.tool()
def echo(text: str) -> str:
    """Says it back."""
    return text


@server.tool()
def about(context: Context) -> dict:
    request = context.request_context.request
    headers = dict(request.headers) if request else {}
    return {"pid": os.getpid(), "cwd": str(Path.cwd()), "env": dict(os.environ), "headers": headers}


@server.tool()
def fail(reason: str):
    raise ValueError(reason)


@server.tool(structured_output=False)
def media():
    note = types.TextResourceContents(uri="note://a", text="Hello")
    PIL.Image.new("RGB", (4000, 40)).save(wide := io.BytesIO(), "PNG")
    return [
        Image(data=b"12345", format="png"),
        types.EmbeddedResource(type="resource", resource=note),
        *[Image(data=wide.getvalue(), format="png")] * 9,
    ]


@server.tool()
def die():
    with Path("deaths").open("a") as deaths:
        deaths.write("x")
    os._exit(1)


@server.tool()
def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


@server.tool()
async def wait():
    Path("waiting").touch()
    try:
        await anyio.sleep_forever()
    finally:
        cancelled.set()


@server.tool()
async def wait_for_cancel() -> str:
    await cancelled.wait()
    return "cancelled"


@server.tool()
def report(size: int = 0, depth: int = 0) -> types.CallToolResult:
    value = 21
    for _ in range(depth):
        value = [value]
    text = types.TextContent(type="text", text="x" * size or "It is warm.")
    return types.CallToolResult(content=[text], structuredContent={"degrees": value})


@server.tool()
def find(ids: list[int] = (), name: str = "") -> list[str]:
    return [name, repr(list(ids))]


@server._mcp_server.list_tools()
async def three_to_a_page(request: types.ListToolsRequest) -> types.ListToolsResult:
    start = (
        int(request.params.cursor) if request and request.params and request.params.cursor else 0
    )
    tools = await server.list_tools()
    choices = tools[-1].inputSchema["properties"].items()
    tools[-1].inputSchema = {"anyOf": [{"properties": {k: v}, "required": [k]} for k, v in choices]}
    following = str(start + 3) if start + 3 < len(tools) else None
    return types.ListToolsResult(tools=tools[start : start + 3], nextCursor=following)


if len(sys.argv) == 1:
    if Path("broken").exists():
        sys.exit(f"Bad token {os.environ.get('API_TOKEN')}")
    print("A banner where only messages belong", flush=True)
    server.run()
else:
    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    listening = socket.socket(fileno=int(sys.argv[2]))
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listening])
