"""Finds the format in which a chat template's model writes calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial

from strictcall.model.recognition.derivation import derived
from strictcall.model.recognition.instructions import described, instructions_of, is_described
from strictcall.model.recognition.markup import squeezed
from strictcall.model.recognition.turns import Turns
from strictcall.model.samples import CALL, Arguments, Word, call_in
from strictcall_grammars.formats import FORMATS, GENERIC, Format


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
    written = next((Found(one, Origin.WRITTEN, shape) for one, shape in shapes if shape), None)
    if written and not _has_new_markup(written, turns):
        yield written
    instructions = instructions_of(turns.renderer)
    family = None if written else _family_of(turns, instructions)
    for tool_format, shape in derived(turns):
        # Some of a family's templates garble its calls.
        if not (family and tool_format.opener.startswith(family.opener)):
            yield Found(tool_format, Origin.DERIVED, shape)
    if written:
        yield written
    for known in FORMATS.values():
        if is_described(known, instructions):
            yield Found(known, Origin.DESCRIBED)
    if learnt := described(instructions, turns):
        yield Found(learnt, Origin.DERIVED)
    if family:
        yield Found(family, Origin.KNOWN)
    yield Found(GENERIC, Origin.NONE, is_taught=False)


def _has_new_markup(written: Found, turns: Turns) -> bool:
    """Whether a known call stands inside markup that its model must write too."""
    write = partial(turns.calls, [CALL], written.shape or Arguments.OBJECT, written.format.call_id)
    before, _, after = squeezed(write()).partition(squeezed(call_in(written.format)))
    opener, _, rest = squeezed(write(Word.ASIDE)).partition(Word.ASIDE)
    closer = before.removeprefix(opener)
    if opener and closer and rest.startswith(closer):  # it frames the text, as Llama 4's does
        before = ""
    around = before + after
    return bool(turns.markup.markers(around) if written.format.has_marker else around)


def _family_of(turns: Turns, instructions: str) -> Format | None:
    """Another model's template may share a family's phrase, and then lacks its marker."""
    source = turns.renderer.source
    for known in FORMATS.values():
        has_marker = known.opener in source or known.opener in turns.added
        if known.template_has and known.template_has in source and (has_marker or not instructions):
            return known
    return None


def _shape_for(tool_format: Format, turns: Turns) -> Arguments | None:
    """The kind of arguments from which the template writes a call as `tool_format` does."""
    spelled = squeezed if tool_format.keys else str  # spacing is free in JSON
    for shape in Arguments.OBJECT, Arguments.TEXT:
        if spelled(call_in(tool_format)) in spelled(
            turns.round([CALL], shape, tool_format.call_id)
        ):
            return (
                Arguments.TEXT_VALUES if tool_format.parameter and turns.prints_as_python else shape
            )
    return None
