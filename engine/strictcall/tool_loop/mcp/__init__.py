"""The operator's MCP servers."""
