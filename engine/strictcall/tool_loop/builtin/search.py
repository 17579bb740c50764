"""Finds deferred tools by BM25 over their names, descriptions and parameters."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import snowballstemmer

from strictcall.conversation import (
    MCP_SEPARATOR,
    TOOL_SEARCH,
    Conversation,
    Tool,
    ToolCall,
    ToolLoopOptions,
    found_tools_text,
)
from strictcall.events import ToolsFound
from strictcall.tool_loop.builtin.base import BuiltinContext, BuiltinTool

FOUND_TOOLS = 5

# A Chinese character counts as a word.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[\u3400-\u9fff]|[^\W\d_\u3400-\u9fff]+")
_NAME_WEIGHT = 3
_MAX_CHARS = 2000  # of each text
_SHOWN_GROUPS = 20
_QUERY = {"type": "string", "maxLength": 200, "description": "A few words on what it should do."}


class ToolSearch(BuiltinTool):
    """Lets the model load the deferred tools that match a query."""

    loads_deferred_tools = keeps_to_keys_limits = True

    def __init__(self, context: BuiltinContext) -> None:
        super().__init__(context)
        self._deferred = [tool for tool in context.conversation.tools if tool.deferred]
        self._index = Index(self._deferred)

    @staticmethod
    def is_wanted(conversation: Conversation, options: ToolLoopOptions) -> bool:
        tools = conversation.tools
        # An agent with a search of its own loads tools by naming them in a result.
        has_own = any(tool.name.replace("_", "").lower() == "toolsearch" for tool in tools)
        return not has_own and any(tool.deferred for tool in tools)

    def definition(self) -> Tool:
        names = (tool.name.partition(MCP_SEPARATOR) for tool in self._deferred)
        groups = [*dict.fromkeys(group for group, separator, _ in names if separator)]
        sources = f" They include those of: {', '.join(groups[:_SHOWN_GROUPS])}." if groups else ""
        return Tool(
            TOOL_SEARCH,
            f"Search for more tools, and load them. Use it when no tool here fits.{sources}",
            {"type": "object", "properties": {"query": _QUERY}, "required": ["query"]},
        )

    def run(self, call: ToolCall) -> ToolsFound:
        found = self._index.find(str(json.loads(call.arguments).get("query")))
        result = found_tools_text([tool.name for tool in found])
        return ToolsFound(call=call, result=result, status="search", found=found)


def _texts(tool: Tool) -> Iterator[str]:
    yield from [tool.name] * _NAME_WEIGHT
    yield tool.description or ""
    properties = tool.parameters.get("properties") if isinstance(tool.parameters, dict) else None
    for key, schema in properties.items() if isinstance(properties, dict) else ():
        values = schema.get("enum") if isinstance(schema, dict) else None
        yield f"{key} {values or ''}"


@lru_cache(maxsize=1 << 15)
def _stem(word: str) -> str:
    return str(snowballstemmer.stemmer("english").stemWord(word))  # one is not for two threads


class Index:
    """The words of some tools, indexed when the first query comes."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools

    def _words(self, text: str) -> list[str]:
        from bm25s.stopwords import STOPWORDS_EN

        words = (word.lower() for word in _WORD.findall(text[:_MAX_CHARS]))
        return [_stem(word) for word in words if word not in STOPWORDS_EN]

    @cached_property
    def _scorer(self) -> Any:
        from bm25s import BM25

        scorer = BM25()
        documents = [
            [w for text in _texts(tool) for w in self._words(text)] for tool in self._tools
        ]
        scorer.index([words or ["_"] for words in documents], show_progress=False)
        return scorer

    def find(self, query: str) -> list[Tool]:
        if not (words := self._words(query)):
            return []
        scores = self._scorer.get_scores(words)
        best = (-scores).argsort(kind="stable")[:FOUND_TOOLS]
        return [self._tools[index] for index in best if scores[index] > 0]
