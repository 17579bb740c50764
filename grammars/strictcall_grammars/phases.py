"""Where a reply stands: in reasoning, in prose, or in the parts that the grammar matches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from strictcall_grammars import guard
from strictcall_grammars.guard.states import WHITESPACE, End, State, read
from strictcall_grammars.markers import Markers, partial_marker
from strictcall_grammars.turn import Layout, Reasoning
from strictcall_grammars.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class MayThink:
    """The first token, which may open reasoning."""


@dataclass(frozen=True, slots=True)
class Thinking:
    pass


@dataclass(frozen=True, slots=True)
class Prose:
    partial: bytes = b""  # the text's end, where it may be the start of a marker
    is_blank: bool = False  # nothing but whitespace so far


@dataclass(frozen=True, slots=True)
class Between:
    """Outside any block, where prose is not allowed."""

    opened: int = 0  # bytes of the opener


class InJson(NamedTuple):
    state: State
    is_answer: bool = False


@dataclass(frozen=True, slots=True)
class Closing:
    closed: int = 0  # bytes of the closer


@dataclass(frozen=True, slots=True)
class Stopped:
    pass


Matched: TypeAlias = Between | InJson | Closing
Phase: TypeAlias = MayThink | Thinking | Prose | Matched | Stopped


class Phases:
    """The steps between phases. In a `Matched` phase they assume that the grammar agrees."""

    def __init__(self, layout: Layout, vocabulary: Vocabulary) -> None:
        self.layout = layout
        self.markers = Markers(layout.format, vocabulary)
        self.after_reasoning: Phase = Prose(is_blank=True) if layout.allows_prose else Between()
        self._vocabulary = vocabulary
        self.block = InJson(guard.start(layout.block()))
        self._after_block = Prose() if layout.allows_prose and layout.parallel else Between()

    def first(self, reasoning: Reasoning) -> Phase:
        if reasoning is Reasoning.OFF:
            return self.after_reasoning
        return Thinking() if reasoning is Reasoning.OPEN else MayThink()

    def step(self, phase: Phase, token: int) -> Phase | None:
        vocabulary, markers = self._vocabulary, self.markers
        text = vocabulary.texts[token]
        if text and isinstance(phase, InJson):
            return self.read(phase, text)
        if isinstance(phase, Stopped):
            return None
        if isinstance(phase, MayThink):
            return (
                Thinking() if token == markers.think_id else self.step(self.after_reasoning, token)
            )
        if isinstance(phase, Thinking):
            if token == markers.end_think_id:
                return self.after_reasoning
            return phase if text and token != markers.think_id else None
        if token in vocabulary.stop_ids:
            unfinished = isinstance(phase, InJson) and not guard.is_finished(phase.state)
            return None if unfinished else Stopped()
        if token == markers.opener_id and isinstance(phase, Prose | Between):
            return self.block if self.layout.tools else None
        if isinstance(phase, Prose):
            return (
                self._prose(phase, text) if text and token not in vocabulary.reserved_ids else None
            )
        if isinstance(phase, Between) and markers.opener_id is not None:
            # A reserved opener counts only by its id, not spelled out.
            return None if text.lstrip().startswith(markers.opener[:1]) else self.read(phase, text)
        return self.read(phase, text) if text else None

    def read(self, phase: Matched, text: bytes) -> Phase | None:
        """Steps through bytes that start in a matched phase."""
        if isinstance(phase, InJson):
            state, rest = read(phase.state, text)
            if isinstance(state, End) and not phase.is_answer:
                return self.read(Closing(), rest)
            return (
                None if state is None or rest.strip(WHITESPACE) else InJson(state, phase.is_answer)
            )
        text = text.lstrip(WHITESPACE)
        if not text:
            return phase
        if isinstance(phase, Closing):
            missing = len(self.markers.closer) - phase.closed
            if len(text) < missing:
                return Closing(phase.closed + len(text))
            if isinstance(self._after_block, Prose):
                return self._after_block
            rest = text[missing:]
            spelled = self.markers.opener_id is not None and rest.strip()
            return None if spelled else self.read(self._after_block, rest)
        opener = self.markers.opener[phase.opened :]
        if text.startswith(opener):
            return self.read(self.block, text[len(opener) :])
        if opener.startswith(text):
            return Between(phase.opened + len(text))
        answer = self.layout.answer
        return None if answer is None else self.read(InJson(guard.start(answer), True), text)

    def block_start(self, phase: Prose, token: int) -> bytes:
        """What the grammar must match when `token` leaves prose: the opener and what follows."""
        text = phase.partial + self._vocabulary.texts[token]
        return text[text.index(self.markers.opener) :]

    def _prose(self, phase: Prose, text: bytes) -> Phase | None:
        markers, layout = self.markers, self.layout
        if not markers.in_text or not layout.knows_tools:
            return Prose()
        if phase.is_blank and layout.has_declined and text.lstrip().startswith(markers.opener[:1]):
            return None
        before, opener, rest = (phase.partial + text).partition(markers.opener)
        if markers.closer_stem in before or (markers.opener_stem in before and not layout.tools):
            return None
        if opener:
            return self.read(self.block, rest) if layout.tools else None
        return Prose(partial_marker(before, markers.in_text), phase.is_blank and not text.strip())
