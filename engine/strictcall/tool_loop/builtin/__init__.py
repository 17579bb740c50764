"""Tools that the server provides itself. A new one is a file here and a line in the list."""

from strictcall.tool_loop.builtin.base import BuiltinTool
from strictcall.tool_loop.builtin.search import ToolSearch
from strictcall.tool_loop.builtin.skills import LoadSkill, ReadSkillFile

BUILTIN_TOOLS: list[type[BuiltinTool]] = [
    ToolSearch,
    LoadSkill,
    ReadSkillFile,
]
