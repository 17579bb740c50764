"""The protocols that a server speaks. A new one is a folder here and a line in the list."""

from strictcall.protocols.anthropic.protocol import AnthropicProtocol
from strictcall.protocols.base import ApiProtocol
from strictcall.protocols.gemini.protocol import GeminiProtocol
from strictcall.protocols.openai_chat.protocol import ChatProtocol
from strictcall.protocols.openai_responses.protocol import ResponsesProtocol

# A request belongs to the first that recognises it. Chat takes the rest, so it stays last.
PROTOCOLS: list[type[ApiProtocol]] = [
    AnthropicProtocol,
    GeminiProtocol,
    ResponsesProtocol,
    ChatProtocol,
]
