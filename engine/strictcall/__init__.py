"""Tool calls that always satisfy their schema. See docs/python.md."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from strictcall.config import Config
from strictcall.conversation import (
    Conflict,
    Conversation,
    InputGrammar,
    Media,
    Message,
    Sampling,
    Tool,
    ToolCall,
    ToolChoice,
)
from strictcall.errors import GenerationError, RequestError, StartupError
from strictcall.events import Explanation, Finish, ReasoningDelta, Reply, TextDelta
from strictcall.version import __version__

if TYPE_CHECKING:
    from strictcall.engine.engine import Engine


def __getattr__(name: str) -> Any:
    # The engine imports torch, which `strictcall --help` should not wait for.
    if name == "Engine":
        from strictcall.engine.engine import Engine

        return Engine
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Config",
    "Conflict",
    "Conversation",
    "Engine",
    "Explanation",
    "Finish",
    "GenerationError",
    "InputGrammar",
    "Media",
    "Message",
    "ReasoningDelta",
    "Reply",
    "RequestError",
    "Sampling",
    "StartupError",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolChoice",
    "__version__",
]
