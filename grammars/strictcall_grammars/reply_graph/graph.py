"""The graph of a whole reply: reasoning, then text, calls or a JSON answer."""

from __future__ import annotations

from functools import partial

from strictcall_grammars import guard
from strictcall_grammars.reply_graph.markup import (
    END,
    Commit,
    Fork,
    Note,
    Space,
    StateChange,
    Token,
)
from strictcall_grammars.reply_graph.notations import members
from strictcall_grammars.reply_graph.patterns import Patterns, ban, noted, symbols
from strictcall_grammars.reply_graph.slots import Prose, Role, Thinking
from strictcall_grammars.reply_graph.threads import (
    NO_VALUE,
    Kind,
    Mark,
    Place,
    Threads,
    read,
    read_reserved,
)
from strictcall_grammars.spec import Reasoning, ReplySpec
from strictcall_grammars.vocabulary import Vocabulary


class ReplyGraph:
    """Every reply that a `ReplySpec` allows, as places that threads step through.

    It is immutable and shared: the caller keeps the threads, from `start` and then from each
    `step`. With `is_lenient` it reads what a model wrote without masks, whatever the spec demanded.
    """

    def __init__(self, spec: ReplySpec, vocabulary: Vocabulary, is_lenient: bool = False) -> None:
        self.spec, self.vocabulary = spec, vocabulary
        self.tools = {name: schema.value for name, schema in spec.tools}
        self.patterns = Patterns(spec, vocabulary, is_lenient)
        self._format, self._is_lenient = spec.format, is_lenient
        self._required = spec.required and not is_lenient
        self.answer = (
            spec.answer.value if spec.answer and not (spec.required or is_lenient) else None
        )
        self._text = spec.text.value if spec.text and not (spec.required or is_lenient) else None
        self._has_prose = not self._required and self.answer is None and self._text is None
        self._is_bare = spec.format.text == ("$text",)
        # A preamble that opens as an answer does is the same prose, which so need not be held back.
        start, _, self._preamble_end = (spec.format.preamble or "").partition("$text")
        self._has_own_preamble = f"{start}$text" not in spec.format.text

        farewells = [self.patterns.chain(spec.format.farewells, Commit(END))]
        self._end = Fork([END, *farewells]) if spec.format.farewells else END
        self._blocks, self._prose_exits = Fork([]), Fork([self._end])
        self.prose = noted(Kind.TEXT, Prose, self._prose_exits)
        if spec.knows_tools if is_lenient else spec.tools:
            self._blocks.options.append(self._block())
        self._add_prose_exits()
        body = self._body(b"")
        thought = self._thought()
        opener = self._format.reasoning[0].rstrip()
        opener = opener.lstrip() if self._is_bare else opener
        openers = [opener]
        # Where a word follows the opener's marker, a model may write that word's line alone.
        if len(pieces := vocabulary.split_marked(self._format.reasoning[0])) == 2:
            openers += [word for word in pieces[1:] if isinstance(word, str) and word.strip()]
        thinking = self._spaced(self.patterns.chain(openers, Commit(thought)), b"")
        starts = [thinking, body]
        if self._format.may_skip_reasoning:
            starts.insert(1, self.patterns.chain([self._format.reasoning[1].strip()], Commit(body)))
        self._starts = {
            Reasoning.OFF: body,
            Reasoning.OPEN: thought,
            Reasoning.OPTIONAL: Fork(starts),
        }

    def start(self, reasoning: Reasoning) -> Threads:
        return self._starts[reasoning].enter(NO_VALUE, Mark(Kind.MARKUP, 0, None), 0)

    def step(self, threads: Threads, token: int, at: int) -> Threads:
        """After any token but a stop token. `at` counts the bytes of the tokens before it."""
        vocabulary = self.vocabulary
        text = vocabulary.texts[token]
        if token in vocabulary.reserved_ids:
            return read_reserved(threads, token, text, at, at + len(vocabulary.spellings[token]))
        return read(threads, text, at) if text else ()

    def free_places(self) -> list[Place]:
        found, unseen = set[Place](), list(self._starts.values())
        while unseen:
            if (place := unseen.pop()) not in found:
                found.add(place)
                unseen += place.following()
        bindings = [raw.binding for raw in self.patterns.raw_places if raw.binding]
        return [place for place in (*found, *bindings) if place.is_free]

    def _spaced(self, place: Place, usual: bytes | None) -> Place:
        """Where text has markup of its own, no spacing stands outside markup."""
        return Space(place, usual) if self._is_bare else place

    def _thought(self) -> Place:
        opener, closer = self._format.reasoning
        cue, marker, usual = closer.partition(closer.strip())
        after = self.patterns.chain([marker], Commit(self._body(usual.encode())))
        opener_id = self.vocabulary.reserved.get(opener.strip())
        return noted(Kind.THOUGHT, lambda end: Thinking(end, opener_id, cue.encode()), after)

    def _body(self, usual: bytes) -> Place:
        """All that follows reasoning."""
        tool_format, chain = self._format, self.patterns.chain
        options = [self._spaced(self._blocks, usual)] if self._blocks.options else []
        frames = ("$text",) if self.spec.is_continued else tool_format.text
        if self.spec.is_continued and tool_format.block_separator is None and not self._required:
            options = []  # a call would have had to open the reply
        if self._has_prose:
            firsts = (symbols(text, self.vocabulary)[:1] for text in self.spec.banned_openings)
            opening = Fork([self.prose, *(Space(ban(first), is_lookout=True) for first in firsts)])
            options.append(chain(frames, END, text=lambda _: opening))
            if tool_format.preamble and self._has_own_preamble and not self.spec.is_continued:
                text = partial(noted, Kind.TEXT, Prose)
                options.append(chain([tool_format.preamble], Fork([*options]), text=text))
        elif (answer := self.answer) is not None:
            value = noted(Kind.TEXT, partial(self.patterns.json, Role.ANSWER), Space(self._end))
            start = Space(StateChange(value, lambda _: guard.start(answer)), usual)
            options.append(chain(frames, END, text=lambda _: start))
        elif self._text is not None:
            matched = self.patterns.matched(self._text, self._end)
            gaps = dict.fromkeys([usual.decode(), ""] if self._is_bare else [""])
            options.append(
                chain([g + f for g in gaps for f in frames], END, text=lambda _: matched)
            )
        return Fork(options)

    def _block(self) -> Place:
        tool_format, chain = self._format, self.patterns.chain
        is_parallel = self.spec.parallel or self._is_lenient
        after = Fork([Space(self._end)])
        if is_parallel and tool_format.block_separator is not None:
            after.options.insert(0, Space(self._blocks, None))
            # With no closing tag, a stray brace could not be told from text.
            has_closer = tool_format.write([("f", "{}")]).endswith(">")
            after.options += [self.prose] if self._has_prose and has_closer else []
        blocks, calls = list(tool_format.block), tool_format.call
        if self._is_lenient and tool_format.keys:
            blocks += [block.replace("[~$calls~]", "$calls") for block in blocks]
            calls = ("$object",)

        notation = tool_format.notation
        slots = {"members": partial(members, notation, self.patterns)} if notation else {}

        def several(after: Place) -> Place:
            more = Fork([after])
            call = Note(chain(calls, Note(more, Kind.CALL_END), **slots), Kind.CALL_START)
            if is_parallel and tool_format.call_separator is not None:
                more.options.append(chain([tool_format.call_separator], call))
                # Without a way out, a stray comma would force the model to invent a call.
                more.options += [chain(tool_format.no_more, after)] if tool_format.no_more else []
            return call

        if tool_format.no_call and not self._required:
            blocks.append(f"{tool_format.no_call}$none")
        return chain(blocks, after, calls=several, none=lambda after: Note(after, Kind.NO_CALL))

    def _markers(self) -> list[int]:
        """The reserved tokens of a call, but for those that can never be text."""
        patterns = self._format.markup
        found = dict.fromkeys(s for pattern in patterns for s in symbols(pattern, self.vocabulary))
        return [s for s in found if isinstance(s, int) and self.vocabulary.texts[s]]

    def _add_prose_exits(self) -> None:
        tool_format, exits = self._format, self._prose_exits.options
        if not (self.spec.knows_tools or self._is_lenient):
            exits += [Note(Token(self.prose, token), Kind.TEXT) for token in self._markers()]
        ends = (self.spec.text_ends & self.vocabulary.reserved_ids) - self.vocabulary.stop_ids
        exits += [Token(END, token) for token in sorted(ends)]
        if tool_format.preamble and not self._has_own_preamble and self._blocks.options:
            exits.append(self.patterns.chain([self._preamble_end], self._blocks))
        if tool_format.block_separator is None:
            return
        exits.append(self._blocks)
        if self._is_lenient or not self.spec.knows_tools:
            return
        # Reserved tokens never stand in prose. These are for markers that are plain text.
        closer = (
            tool_format.block[0].rpartition("~")[2].strip() if "~" in tool_format.block[0] else ""
        )
        closer = closer if closer.startswith(("<", "[")) else ""  # a code fence has other uses
        for marker in (closer, *(() if self.spec.tools else tool_format.openers)):
            spelled = symbols(marker, self.vocabulary)
            if len(spelled) > 2 and all(isinstance(symbol, bytes) for symbol in spelled):
                # Refusing only a marker's last byte would leave the rest of it in the reply.
                # Half of one that is no tag, though, may be part of an ordinary word.
                half = len(spelled) // 2 + (marker == closer)
                exits.append(ban(spelled[:half] if marker[0] in "<[" else spelled))
