"""Finds the format in which a chat template's model writes calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from strictcall.model.recognition.derivation import derived
from strictcall.model.recognition.instructions import described, instructions_of, is_described
from strictcall.model.recognition.markup import squeezed
from strictcall.model.recognition.turns import Turns
from strictcall.model.samples import CALL, Arguments, as_text
from strictcall_grammars.formats import FORMATS, Format
from strictcall_grammars.formats.plain import GENERIC


class Origin(Enum):
    """How a format was found."""

    WRITTEN = "the chat template writes calls in it"
    DERIVED = "it was derived from the chat template"
    DESCRIBED = "the chat template's instructions describe it"
    KNOWN = "the chat template is that of a known family"
    CHOSEN = "it was chosen with --tool-format"
    NONE = "the chat template shows no call syntax that could be learnt"


@dataclass(frozen=True)
class Found:
    """A format, and what the template can do with it."""

    format: Format
    origin: Origin
    shape: Arguments | None = None  # from which the template writes a call, if it does
    is_taught: bool = True  # the template's own tool prompt asks for this format


def recognise(turns: Turns, chosen: Format | None = None) -> Found:
    found = next(_candidates(turns))
    if chosen is None:
        return found
    shape = _shape_for(chosen, turns)
    return Found(chosen, Origin.CHOSEN, shape, bool(shape) or chosen == found.format)


def _candidates(turns: Turns) -> Iterator[Found]:
    """From the surest to the last resort."""
    shapes = ((known, _shape_for(known, turns)) for known in FORMATS.values())
    if written := next((Found(one, Origin.WRITTEN, shape) for one, shape in shapes if shape), None):
        # A known call may stand inside markers that are new.
        whole = turns.calls([CALL], written.shape or Arguments.OBJECT, written.format.call_id)
        if squeezed(whole) == squeezed(_sample(written.format)):
            yield written
    else:
        for known in FORMATS.values():
            if known.template_has and known.template_has in turns.renderer.source:
                yield Found(known, Origin.KNOWN)
    for tool_format, shape in derived(turns):
        yield Found(tool_format, Origin.DERIVED, shape)
    if written:
        yield written
    instructions = instructions_of(turns.renderer)
    for known in FORMATS.values():
        if is_described(known, instructions):
            yield Found(known, Origin.DESCRIBED)
    if learnt := described(instructions, turns):
        yield Found(learnt, Origin.DERIVED)
    yield Found(GENERIC, Origin.NONE, is_taught=False)


def _sample(tool_format: Format) -> str:
    return tool_format.write([(CALL[0], as_text(CALL[1]))])


def _shape_for(tool_format: Format, turns: Turns) -> Arguments | None:
    """The kind of arguments from which the template writes a call as `tool_format` does."""
    spelled = squeezed if tool_format.keys else str  # spacing is free in JSON
    for shape in Arguments.OBJECT, Arguments.TEXT:
        if spelled(_sample(tool_format)) in spelled(
            turns.round([CALL], shape, tool_format.call_id)
        ):
            return (
                Arguments.TEXT_VALUES if tool_format.parameter and turns.prints_as_python else shape
            )
    return None
