"""`sapwood mcp`: the server for coding agents. See docs/mcp.md."""
