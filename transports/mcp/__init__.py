"""Agents as the tools of an MCP server, whether its messages come by HTTP or by standard input.

The messages are the `mcp` package's. Its server is not used, since its sessions end with their
process, and it cannot tell a client's cancel from its own shutdown. `mcp` is slow to import, so
these modules load only when a client comes.
"""
