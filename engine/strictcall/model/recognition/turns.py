"""Cuts what a model writes out of the conversations that its template renders.

An assistant's turn is a *head*, which the prompt already holds, then any reasoning, then text or
calls, and then a token that ends it. Each part shows as a difference between two renderings.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from strictcall.model.recognition.markup import Markup, squeezed
from strictcall.model.renderer import Renderer
from strictcall.model.samples import (
    ANSWER,
    SECOND,
    TOOLS,
    USER,
    Arguments,
    Fields,
    SampleCall,
    Word,
    round_of,
)
from strictcall_grammars.formats import Format

_THOUGHT = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], Word.THOUGHT)
_NAMES_REASONING = re.compile("think|thought|reason|inner", re.IGNORECASE)
_ENDS = {"start": "end", "START": "END", "begin": "end", "BEGIN": "END", "prefix": "suffix"}


class Frame(NamedTuple):
    """What stands before a turn's words."""

    head: str  # from the user's last word
    reasoning: tuple[str, str] | None
    text_opener: str


class Ending(NamedTuple):
    """Of a turn with calls."""

    rest: str  # from the calls' last markup to their first result
    stop: str


class Turns:
    """The parts of one template's turns. `stops` are the tokens that its checkpoint ends on."""

    def __init__(self, renderer: Renderer, added: Collection[str], stops: Collection[str]) -> None:
        self.renderer, self.markup, self._stops = renderer, Markup(added), stops
        self.added = added
        with_tools = renderer.attempt(tools=TOOLS)
        self.instructions = with_tools if Word.DESCRIPTION in with_tools else ""  # its tool prompt
        self._tools = TOOLS if with_tools else None
        self._prompt = self._after_user()
        self._answer_head, _, rest = self._after_user(ANSWER, SECOND).partition(Word.ANSWER)
        self._answer_tail = rest.partition(Word.SECOND)[0]
        self._last_tail = self._as_last(ANSWER).partition(Word.ANSWER)[2]
        self.ending = cache(self._ending)

    def _after_user(self, *messages: Fields, **options: bool) -> str:
        text = self.renderer.attempt(USER, *messages, tools=self._tools, **options)
        return text.rpartition(Word.FIRST)[2]

    def _as_last(self, message: Fields, **options: bool) -> str:
        return self._after_user(message, add_generation_prompt=False, **options)

    def round(
        self, calls: Sequence[SampleCall], shape: Arguments, call_id: str = Format.call_id
    ) -> str:
        return self._after_user(*round_of(calls, shape, call_id=call_id))

    @cached_property
    def prints_as_python(self) -> bool:
        """Whether a nested value comes out as its `repr`, as the template does not spell it."""
        nested = ["x", None]
        return repr(nested) in self.round([("probe", {"s": nested})], Arguments.OBJECT)

    @cached_property
    def farewell(self) -> str:
        """A marker after the last answer that can't end the turn, since it ends reasoning too."""
        marker = self.markup.leading(self._last_tail)
        return marker if marker in self._reasoning_closer else ""

    @cached_property
    def ends(self) -> list[str]:
        """The markers that end a turn of text, in the history and as the last message."""
        tails = self._answer_tail, self._last_tail.lstrip().removeprefix(self.farewell)
        markers = dict.fromkeys(map(self.markup.leading, tails))
        return [marker for marker in markers if marker not in self._reasoning_closer]

    @property
    def _reasoning_closer(self) -> str:
        return self.frame.reasoning[1] if self.frame.reasoning else ""

    @cached_property
    def frame(self) -> Frame:
        for options in {}, {"enable_thinking": True, "thinking": True}:
            before, is_shown, after = self._as_last(ANSWER | _THOUGHT, **options).partition(
                Word.THOUGHT
            )
            if is_shown and Word.ANSWER in after:
                return self._frame_around_thought(before, after.partition(Word.ANSWER)[0])
        head = self.markup.common_start(self._prompt, self._answer_head)
        reasoning = self._reasoning_in_source()
        # The prompt may hold a further message before the turn starts.
        if (last := self.markup.trailing(self._prompt)) and last in self._answer_head[len(head) :]:
            head = "".join(self._answer_head.rpartition(last)[:2])
        if reasoning and reasoning[0] in head:  # every turn has a block, if only an empty one
            head = head.rpartition(reasoning[0])[0]
        text_opener = _without(self._answer_head[len(head) :], reasoning)
        return Frame(head, reasoning, text_opener if text_opener.strip() else "")

    def _frame_around_thought(self, before: str, between: str) -> Frame:
        head = self.markup.common_start(self._prompt, self._answer_head, before)
        opener, text_opener = before[len(head) :], self._answer_head[len(head) :]
        closer = between.removesuffix(text_opener)
        if squeezed(text_opener).endswith(squeezed(between)):  # an answer follows an empty block
            marker = self.markup.leading(between)
            text_opener = between.partition(marker)[2].lstrip() if marker else ""
            closer = between.removesuffix(text_opener)
        if not opener.strip() and closer.strip() not in self._prompt[len(head) :]:
            opener = self._prompt[len(head) :]
        if not opener.strip() and (marker := self.markup.trailing(head)):
            head = head.rpartition(marker)[0]
            opener = before[len(head) :]
        reasoning = (opener, closer) if opener.strip() and closer.strip() else None
        return Frame(head, reasoning, text_opener if text_opener.strip() else "")

    def _reasoning_in_source(self) -> tuple[str, str] | None:
        """For a template that never shows reasoning again: a pair of markers that is named so."""
        markers = self.markup.markers(self.renderer.source)
        for opener in filter(_NAMES_REASONING.search, markers):
            for closer in _closers(opener):
                if closer in markers:
                    return opener, closer
        return None

    def calls(
        self,
        calls: Sequence[SampleCall],
        shape: Arguments,
        call_id: str = Format.call_id,
        content: str = "",
    ) -> str:
        """As the model writes them, after any reasoning. Empty if the template does not."""
        messages = round_of(calls, shape, content, call_id)
        turn = self._after_user(*messages).partition(Word.FIRST_RESULT)[0]
        if not turn.startswith(self.frame.head) or not (ending := self.ending(shape)):
            return ""
        marker = self.markup.leading(ending.rest)
        rest = ending.rest
        turn = turn.rsplit(marker, rest.count(marker))[0] if marker else turn.removesuffix(rest)
        turn = _without(turn[len(self.frame.head) :], self.frame.reasoning)
        # Where text has markup of its own, the spacing before a call is markup too.
        return turn.rstrip() if self.frame.text_opener else turn.strip()

    def _ending(self, shape: Arguments) -> Ending | None:
        """Tells the calls' closing markup from what ends their turn and leads to a result."""
        message, result = round_of([("probe", {"last": Word.FINAL})], shape)
        call, is_written, tail = self._after_user(message, result).partition(Word.FINAL)
        if not is_written:
            return None
        tail = tail.partition(Word.FIRST_RESULT)[0]
        alone = self._as_last(message).partition(Word.FINAL)[2]
        own = self.markup.common_start(tail, alone)
        if not re.fullmatch(r"[\w\s]*", self.markup.marker.sub("", alone[len(own) :])):
            own = tail  # a last message is written in another way, and so shows nothing
        enders = {*self.ends, *self._stops, self.markup.leading(self._prompt)}
        for marker in self.markup.marker.finditer(own):
            if marker[0] in self._reasoning_closer:
                continue
            if marker[0] in enders:
                return Ending(tail[marker.start() :], marker[0])
            if marker[0] in self._answer_tail:
                own = own[: marker.start()]
                break
        last, following = self.markup.trailing(own), self.markup.leading(tail[len(own) :])
        opened = self.markup.markers(call.removeprefix(self.frame.head))
        is_closer = "/" in last or any(last in _closers(marker) for marker in opened)
        if last and not (is_closer and following):
            return Ending(tail[own.rindex(last) :], last)
        return Ending(tail[len(own) :], following)


def _closers(opener: str) -> list[str]:
    """The names that a marker's partner may have."""
    closers = [opener.replace(start, end) for start, end in _ENDS.items() if start in opener]
    return [f"{opener[0]}/{opener[1:]}", *closers]


def _without(text: str, reasoning: tuple[str, str] | None) -> str:
    """Without the empty reasoning that it starts with."""
    for marker in reasoning or ():
        if text.lstrip().startswith(marker.strip()):
            text = text.lstrip().removeprefix(marker.strip()).lstrip()
    return text
