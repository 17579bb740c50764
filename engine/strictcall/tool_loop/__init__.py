"""The tools that the server runs itself, MCP's and built-in ones. See docs/mcp.md."""
