"""What a model's card says that it can do. Anthropic's types require every one of these."""

from __future__ import annotations

from importlib.util import find_spec

from strictcall.conversation import Json
from strictcall.protocols.base import ServerInfo

_LACKING = ("async_tools", "batch", "citations", "code_execution", "context_management")
_EFFORTS = ("low", "medium", "high", "xhigh", "max")


def capabilities(server: ServerInfo) -> Json:
    reasons = _support(server.can_reason)
    hosted = {kind: _support(kind in server.hosted) for kind in ("web_search", "code_execution")}
    thinking = dict.fromkeys(["adaptive", "between_tools", "enabled"], reasons)
    return dict.fromkeys(_LACKING, _support(False)) | {
        "image_input": _support(server.can_see),
        "pdf_input": _support(find_spec("pypdfium2") is not None),
        "structured_outputs": _support(True),
        "effort": reasons | dict.fromkeys(_EFFORTS, reasons),
        "thinking": reasons | {"types": thinking | {"disabled": _support(True)}},
        "server_tools": _support(any(one["supported"] for one in hosted.values())) | hosted,
    }


def _support(is_supported: bool) -> Json:
    return {"supported": is_supported}
