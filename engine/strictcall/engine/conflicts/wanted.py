"""A call or a JSON answer as the model wrote it, whatever its schema says."""

from __future__ import annotations

import ast
import io
import json
import re
import tokenize
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from strictcall_grammars.formats import JSON_WORDS, Format
from strictcall_grammars.instances import dumps, read_value
from strictcall_grammars.parsing import Broken, Call

UNKNOWN_NAME = ""
# Outside strings, Python's words and a comma before a closing bracket have one reading each.
_PLAIN_SLIP = re.compile(
    rf'("(?:[^"\\]++|\\.)*+")|\b({"|".join(JSON_WORDS)})\b|,(?=\s*[\]}}])', re.S
)
_ESCAPE = re.compile(r"\\(.)", re.S)
_PYTHON_ESCAPES = frozenset("\n\\'\"nrtxuU")


@dataclass(frozen=True, kw_only=True)
class WantedCall:
    name: str | None  # None for an answer
    text: str  # JSON, unless it `is_broken` or the answer is plain text
    is_valid: bool = False  # the validator has passed it already
    is_broken: bool = False  # so that no value in it is certain
    slip: str | None = None  # what stood in its place, where reading it took a respelling
    tokens: int = 0  # of its turn, when it was complete


def _as_json(text: str) -> str:
    def respelled(match: re.Match[str]) -> str:
        if string := match[1]:  # a raw line break or tab in it can only be itself
            return re.sub(r"[\x00-\x1f]", lambda raw: json.dumps(raw[0])[1:-1], string)
        return JSON_WORDS.get(match[2], "")

    return _PLAIN_SLIP.sub(respelled, text)


def read_answer(text: str) -> WantedCall:
    """Words after it, on a line of their own, are no part of it. More JSON may be."""
    plain = _as_json(text).lstrip()
    try:
        _, end = json.JSONDecoder().raw_decode(plain)
        read_value(plain[:end])
    except (ValueError, RecursionError):
        return WantedCall(name=None, text=text, is_broken=True)
    if re.match(r"[^\S\n]*\S|(?s:.*)[{\[]", plain[end:]):
        return WantedCall(name=None, text=text, is_broken=True)
    return WantedCall(name=None, text=plain[:end], slip=_unless_same(text.strip(), plain[:end]))


def read_calls(
    piece: Call | Broken, tool_format: Format, names: Collection[str]
) -> list[WantedCall]:
    """Of what the parser made of one call, or of several that it could not tell apart."""
    source = piece.source or (piece.arguments if isinstance(piece, Call) else "")
    try:
        if source:
            return [_from_json(piece.name, source, tool_format)]
        if isinstance(piece, Broken) and "$name(" in tool_format.call[0]:
            return _from_python(piece.text)
    except ValueError:
        pass
    text = piece.text if isinstance(piece, Broken) else source
    return [broken_call(text, names, piece.name)]


def broken_call(text: str, names: Collection[str], name: str | None = None) -> WantedCall:
    """It goes by the first of the offered `names` that it holds."""
    found = [(at, -len(one), one) for one in names if (at := text.find(one)) >= 0]
    name = name or (min(found)[2] if found else UNKNOWN_NAME)
    return WantedCall(name=name, text=text, is_broken=True)


def _from_json(name: str | None, source: str, tool_format: Format) -> WantedCall:
    value = read_value(plain := _as_json(source))
    slip = _unless_same(source, plain)
    if keys := tool_format.keys:
        name, arguments = value.get(keys[0]), value.get(keys[1], {})
        # Any other member may be an argument in the wrong place. Some formats add an id.
        others = (key for key in value.keys() - keys if f'"{key}"' not in tool_format.call[0])
        if not isinstance(name, str) or value.others or list(others):
            raise ValueError("it is no call")
        plain = arguments if isinstance(arguments, str) else _with_every_member(arguments)
        read_value(plain)
    return WantedCall(name=name, text=plain, slip=slip)


def _with_every_member(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_with_every_member, value))}]"
    if not isinstance(value, dict):
        return dumps(value)
    pairs = [*value.items(), *getattr(value, "others", ())]
    return "{" + ", ".join(f"{dumps(k)}: {_with_every_member(v)}" for k, v in pairs) + "}"


def _from_python(text: str) -> list[WantedCall]:
    """With the spellings that no mask holds, such as tuples and triple quotes."""
    source = text[: text.rfind(")") + 1]
    if not _PYTHON_ESCAPES.issuperset(_ESCAPE.findall(source)):
        raise ValueError("its backslashes may all be literal")
    try:
        tree = ast.parse(source)
        if _loses_a_value(source, tree):
            raise ValueError("Python would read it otherwise than it was meant")
        lines = [line.value for line in tree.body]  # type: ignore[attr-defined]
        nodes = [node for line in lines for node in getattr(line, "elts", [line])]
        calls = [(ast.unparse(node.func), node.args, node.keywords) for node in nodes]
        if not calls or any(positional for _, positional, _ in calls):
            raise ValueError("an argument has no key")
        return [WantedCall(name=name, text=_python_json(kw), slip=source) for name, _, kw in calls]
    except (SyntaxError, AttributeError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(error) from None


def _loses_a_value(source: str, tree: ast.AST) -> bool:
    """Python joins the strings on either side of stray quotes, and keeps a key's last value."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    kinds = [token.type for token in tokens if token.type != tokenize.NL]
    dicts = (node.keys for node in ast.walk(tree) if isinstance(node, ast.Dict))
    has_repeat = any(len({key and ast.dump(key) for key in keys}) < len(keys) for keys in dicts)
    return has_repeat or tokenize.COMMENT in kinds or (tokenize.STRING,) * 2 in pairwise(kinds)


def _python_json(keywords: list[ast.keyword]) -> str:
    pairs = ((one.arg, ast.literal_eval(one.value)) for one in keywords)
    members = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in pairs)
    read_value(text := f"{{{', '.join(members)}}}")
    return text


def _unless_same(written: str, read: str) -> str | None:
    return None if written == read else written
