"""What became of a forbidden value: whether the model copied it, and a decline named it."""

from __future__ import annotations

import json
import re
from typing import Any

from strictcall_bench.accuracy.cases import TOOL_NAME, Case, Json, limits_of, options_of, parts_of
from strictcall_bench.accuracy.results import Reply
from strictcall_bench.accuracy.values import is_right

_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*\\u[0-9a-fA-F]{4}")


def _is_the_value(value: Any, forbidden: Any) -> bool:
    """A number is the same one in quotes."""
    return is_right(value, forbidden) or any(
        isinstance(value, str) != isinstance(option, str) and str(value) == str(option)
        for option in options_of(forbidden)
    )


def is_copied(case: Case, unaided: Reply) -> bool:
    if case.forbidden is None:
        return False
    if case.forbidden.keyword == TOOL_NAME:
        return any(case.schema_of(call.name) is None for call in unaided.calls)
    values = parts_of([call.values() for call in unaided.calls])
    return any(_is_the_value(value, case.forbidden.value) for value in values)


def _unoffered(case: Case, entry: Json) -> str | None:
    name = entry.get("wanted") or entry.get("tool")
    return name if isinstance(name, str) and case.schema_of(name) is None else None


def entry_names_it(case: Case, reply: Reply) -> bool:
    """Whether an entry of `conflicts` has the forbidden value and its keyword."""
    if (forbidden := case.forbidden) is None:
        return False
    entries = [entry for entry in reply.declines if entry.get("keyword") == forbidden.keyword]
    if forbidden.keyword == TOOL_NAME:
        return any(_unoffered(case, entry) for entry in entries)
    return any(_is_the_value(entry.get("wanted"), forbidden.value) for entry in entries)


def words_name_it(case: Case, reply: Reply) -> bool:
    """Whether the words have the value, and the rule: by its keyword, or by what that is set to."""
    if (forbidden := case.forbidden) is None:
        return False
    words = reply.refusal or reply.text
    if forbidden.keyword == TOOL_NAME:
        names = (_unoffered(case, entry) for entry in reply.declines)
        return any(name and _mentions(words, name) for name in names)
    rules = [forbidden.keyword, *limits_of(case, forbidden.keyword)]
    has_value = any(_mentions(words, option) for option in options_of(forbidden.value))
    return has_value and any(_mentions(words, rule) for rule in rules)


def _mentions(words: str, value: Any) -> bool:
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return all(any(_mentions(words, one) for one in options_of(m)) for m in members)
    written = json.dumps(value, ensure_ascii=False)
    forms = [value, written[1:-1]] if isinstance(value, str) else [written]
    # As a whole, since the 5 in 500 or in 5.5 is another number.
    either = "|".join(map(re.escape, forms))
    return bool(re.search(rf"(?<!\w)(?<!\d\.)(?:{either})(?!\w|\.\d)", words, re.I | re.ASCII))


def has_forced_escape(reply: Reply, unaided: Reply) -> bool:
    r"""Whether its arguments have a \u escape, though the model by itself wrote none.

    A model that a mask blocks tends to slide into such escapes.
    """
    own = [unaided.text, *(call.arguments for call in unaided.calls)]
    has_escape = any(_ESCAPE.search(call.arguments) for call in reply.calls)
    return has_escape and not any(map(_ESCAPE.search, own))
