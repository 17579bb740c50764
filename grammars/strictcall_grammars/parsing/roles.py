"""What each token of a finished reply is: reasoning, prose, markup, a key or a value."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from strictcall_grammars.parsing.parser import Parser
from strictcall_grammars.parsing.pieces import Piece
from strictcall_grammars.reply_graph.lenient import is_json
from strictcall_grammars.reply_graph.threads import Kind, Mark
from strictcall_grammars.spec import Reasoning, ReplySpec
from strictcall_grammars.vocabulary import Vocabulary

Role: TypeAlias = Literal["reasoning", "prose", "markup", "key", "value"]

# A token that spans several has the first of these.
_RANKS: tuple[Role, ...] = ("value", "key", "prose", "reasoning", "markup")
# As a model may write JSON without masks, and as far as it came.
_LEXEME = re.compile(
    rb"""(?P<empty>\[\s*\]|\{\s*\})|(?P<opener>[\[{])|(?P<closer>[\]}])
    |(?:"(?P<double>(?:[^"\\]++|\\.?)*+)"?|'(?P<single>(?:[^'\\]++|\\.?)*+)'?
    |(?P<bare>[^\s,:\[\]{}"]++))(?P<colon>\s*:)?""",
    re.VERBOSE | re.DOTALL,
)
_WORD = re.compile(rb"[Tt]rue|[Ff]alse|null|None")


class Span(NamedTuple):
    """Some bytes of a reply."""

    start: int
    end: int
    role: Role
    call: int | None = None  # the index of the call that it is in
    argument: str | None = None  # whose value it is part of. None for the tool's name.


class Roles:
    """Reads `tokens` again, as if no mask had held them, so a forbidden call has roles too."""

    def __init__(
        self,
        tokens: Sequence[int],
        spec: ReplySpec,
        vocabulary: Vocabulary,
        reasoning: Reasoning,
        quoted: bytes,
    ) -> None:
        parser = _Stretches(spec, vocabulary, reasoning, quoted)
        self._places = [parser.place(token) for token in tokens]
        self._spec, self._reply = spec, parser.close()
        self._tools = dict(spec.tools)
        self.names: list[str] = []  # of the calls, as they were written
        self._spans = [
            span for span in self._read(parser.stretches.values()) if span.end > span.start
        ]
        self._ends = [span.end for span in self._spans]

    def spans_of(self, index: int) -> list[Span]:
        """Those that a token has a part in."""
        start, end = self._places[index]
        first = last = bisect_right(self._ends, start)
        while start < end and last < len(self._spans) and self._spans[last].start < end:
            last += 1
        return self._spans[first:last]

    def role_of(self, index: int) -> Role:
        roles: list[Role] = ["markup", *(span.role for span in self.spans_of(index))]
        return min(roles, key=_RANKS.index)

    def _read(self, stretches: Iterable[tuple[Mark, int]]) -> Iterator[Span]:
        key, notation = None, _Notation()
        for mark, end in stretches:
            start, kind = mark.at, mark.kind
            if kind in (Kind.NAME, Kind.OBJECT):
                self.names.append(self._text(start, end) if kind is Kind.NAME else "")
                notation = _Notation()
            call = len(self.names) - 1
            match kind:
                case Kind.THOUGHT:
                    yield Span(start, end, "reasoning")
                case Kind.TEXT if self._spec.answer is not None:
                    yield from (span for span, _ in self._json(start, end, None))
                case Kind.TEXT:
                    yield Span(start, end, "prose")
                case Kind.NAME:
                    yield Span(start, end, "value", call)
                case Kind.OBJECT:
                    yield from self._object(start, end, call)
                case Kind.ARGUMENTS:
                    for span, keys in self._json(start, end, call):
                        if keys:
                            yield span._replace(argument=keys[0])
                case Kind.KEY:
                    key = self._text(start, end)
                    yield Span(start, end, "key", call)
                case Kind.JSON | Kind.UNTYPED if key and self._is_nested(
                    start, end, key, kind is Kind.UNTYPED
                ):
                    yield from (s._replace(argument=key) for s, _ in self._json(start, end, call))
                case Kind.STRING | Kind.JSON | Kind.UNTYPED:
                    yield Span(start, end, "value", call, key)
                case Kind.IMPLIED:
                    if notation.is_word(mark) and (word := _WORD.search(self._reply, start, end)):
                        yield Span(*word.span(), "value", call, key)
                case Kind.RAW | Kind.ESCAPED | Kind.DIGITS if notation.in_key:
                    key = self._text(start, end) if notation.depth == 1 else key
                    yield Span(start, end, "key", call, None if notation.depth == 1 else key)
                case Kind.RAW | Kind.ESCAPED | Kind.DIGITS:
                    yield Span(start, end, "value", call, key)

    def _object(self, start: int, end: int, call: int) -> Iterator[Span]:
        """A whole call as JSON. Its own keys are markup."""
        name_key, arguments_key = self._spec.format.keys or ("", "")
        for span, keys in self._json(start, end, call):
            if keys == [name_key] and span.role == "value":
                self.names[call] = self._text(span.start, span.end)
                yield span
            elif len(keys) > 1 and keys[0] == arguments_key:
                yield span._replace(argument=keys[1])
            elif keys == [arguments_key] and span.role == "value":
                is_one_string = self._reply[span.start - 1] == ord('"')
                yield from [span] * is_one_string

    def _is_nested(self, start: int, end: int, key: str, is_untyped: bool) -> bool:
        """Whether a value between tags is a JSON list or object, and no string that spells one."""
        text = self._reply[start:end].decode(errors="replace")
        schema = self._tools.get(self.names[-1]) if is_untyped else None
        return text.startswith(("[", "{")) and is_json(text, key, schema.value if schema else None)

    def _json(self, start: int, end: int, call: int | None) -> Iterator[tuple[Span, list[str]]]:
        """Each key and scalar, without its quotes, and the first two keys of its path."""
        path: list[str] = []
        for match in _LEXEME.finditer(self._reply, start, end):
            if match["opener"]:
                path.append("")
            elif match["closer"]:
                del path[-1:]
            else:
                group = next((name for name in ("double", "single", "bare") if match[name]), 0)
                if match["colon"] and path:
                    path[-1] = self._text(*match.span(group)) if group else ""
                yield Span(*match.span(group), "key" if match["colon"] else "value", call), path[:2]

    def _text(self, start: int, end: int) -> str:
        text = self._reply[start:end].decode(errors="replace")
        with suppress(ValueError):
            text = json.loads(f'"{text}"')
        return text.encode(errors="replace").decode()  # an escape may spell half a character


class _Notation:
    """Follows the JSON that a call's markup implies, where it is written in another notation."""

    def __init__(self) -> None:
        self.depth, self.in_key, self._last = 0, False, b""

    def is_word(self, implied: Mark) -> bool:
        """Takes the next mark, and says whether it stands for `true`, `false` or `null`."""
        text = implied.state
        assert isinstance(text, bytes)
        self.depth += (text in (b"{", b"[")) - (text in (b"}", b"]"))
        self.in_key, self._last = text == b', "' or self._last + text == b'{"', text
        return text.isalpha()


class _Stretches(Parser):
    """A parser that notes where each stretch ends."""

    def __init__(
        self, spec: ReplySpec, vocabulary: Vocabulary, reasoning: Reasoning, quoted: bytes
    ) -> None:
        super().__init__(spec, vocabulary, reasoning, is_lenient=True, quoted=quoted)
        self.stretches: dict[object, tuple[Mark, int]] = {}  # each one's mark and end

    def place(self, token: int) -> tuple[int, int]:
        """Reads a token, and gives its bytes' start and end."""
        start = len(self._reply)
        self.feed(token)
        return start, len(self._reply)

    def close(self) -> bytes:
        """Of several readings that are still open, the first is taken."""
        list(self._settle(self._threads[:1]))
        return bytes(self._reply)

    def _give_up_call(self) -> Iterator[Piece]:
        list(self._settle(self._threads[:1]))
        return super()._give_up_call()

    def _stream(self, mark: Mark, end: int, is_whole: bool = False) -> Iterator[Piece]:
        self.stretches[mark.at, mark.kind, mark.kind is Kind.IMPLIED and mark.depth] = mark, end
        return super()._stream(mark, end, is_whole)
