"""A tool with an enum and a range. Frameworks import it, and `python notes.py` serves it by MCP."""

from typing import Annotated, Literal

from pydantic import Field


def note(text: str, ink: Literal["black", "red"], size: Annotated[int, Field(ge=8, le=24)]) -> str:
    """Add a line to notes.txt."""
    with open("notes.txt", "a") as notes:
        print(text, file=notes)
    return f"Noted in {ink}, at {size} points."


if __name__ == "__main__":
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("notes")
    server.add_tool(note)
    server.run()
