"""A real MCP server whose tools come and go, and report their progress."""

import sys
from pathlib import Path

import anyio
from mcp.server.fastmcp import Context, FastMCP

TOOL = {"name": "demo", "type": "mcp", "command": sys.executable, "args": [__file__]}
server = FastMCP("changing", log_level="ERROR")


@server.tool()
async def change(context: Context, add: str = "", remove: str = "") -> str:
    if add:
        server.add_tool(lambda: f"{add} ran", name=add)
    if remove:
        server.remove_tool(remove)
    await context.session.send_tool_list_changed()
    return "changed"


@server.tool()
async def export(context: Context, message: str = "Copying <b>invoices</b>") -> str:
    """Stays at 40% until there is a file named `go`."""
    await context.report_progress(2, 5, message)
    while not Path("go").exists():  # noqa: ASYNC110
        await anyio.sleep(0.02)
    return "exported"


if __name__ == "__main__":
    server.run()
