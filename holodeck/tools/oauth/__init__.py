"""OAuth for MCP servers: signing in, keeping the login and renewing its tokens."""
