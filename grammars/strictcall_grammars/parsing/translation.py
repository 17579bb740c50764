"""The JSON that a stretch of a call stands for, where the call is written in another notation."""

from __future__ import annotations

import json

from strictcall_grammars.guard.characters import as_json_text
from strictcall_grammars.reply_graph.threads import Kind, Mark

WRITTEN_KINDS = (Kind.RAW, Kind.ESCAPED, Kind.DIGITS)


def json_of(mark: Mark, text: str) -> str:
    """`text` is the stretch that `mark` starts, or a part of it that cuts no escape in two."""
    match mark.kind:
        case Kind.IMPLIED:
            assert isinstance(mark.state, bytes)
            return mark.state.decode()
        case Kind.RAW:
            return json.dumps(text, ensure_ascii=False)[1:-1]
        case Kind.ESCAPED:
            return as_json_text(text.encode()).decode()
    return text if mark.kind is Kind.DIGITS else ""
