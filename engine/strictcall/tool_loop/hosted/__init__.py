"""MCP tools that stand in for the tools that providers host. See docs/mcp.md."""
