"""Server-side tools and tool search, above the engine. See docs/mcp.md."""
