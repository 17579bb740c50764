"""Finds the format in which a chat template's model writes calls."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import partial

from strictcall.model.recognition.derivation import derived
from strictcall.model.recognition.instructions import described
from strictcall.model.recognition.markup import squeezed
from strictcall.model.recognition.turns import Turns
from strictcall.model.samples import CALL, Arguments, Word, call_in
from strictcall_grammars.formats import FORMATS, GENERIC, Format


class Origin(Enum):
    """How a format was found."""

    DECLARED = "the chat template fits its declaration"
    DERIVED = "it was derived from the chat template"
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
    found = _found(turns)
    if chosen is None:
        return found
    shape = _shape_for(chosen, turns)
    return Found(chosen, Origin.CHOSEN, shape, bool(shape) or chosen == found.format)


def _found(turns: Turns) -> Found:
    """A declared format, or else one that is read off the template, or else the generic one."""
    declared = _declared(turns)
    if declared and declared.shape and not _has_new_markup(declared.format, declared.shape, turns):
        return declared
    if learnt := derived(turns):
        tool_format, shape = learnt
        # Some of a family's templates garble its calls. A fine-tune's own syntax opens otherwise.
        family = declared.format if declared and not declared.shape else None
        if not (family and tool_format.opener.startswith(family.opener)):
            return Found(tool_format, Origin.DERIVED, shape)
    if declared:
        return declared
    if shown := described(turns):
        return Found(shown, Origin.DECLARED if shown.name in FORMATS else Origin.DERIVED)
    return Found(GENERIC, Origin.NONE, is_taught=False)


def _declared(turns: Turns) -> Found | None:
    """The format in which the template writes a call, or else the one whose phrase it has."""
    for known in FORMATS.values():
        if shape := _shape_for(known, turns):
            return Found(known, Origin.DECLARED, shape)
    source = turns.renderer.source
    for known in FORMATS.values():
        # Another model's tool prompt may share a family's phrase, and then lacks its marker.
        may_be = known.opener in source or known.opener in turns.added or not turns.instructions
        if may_be and known.template_has and known.template_has in source:
            return Found(known, Origin.DECLARED)
    return None


def _has_new_markup(known: Format, shape: Arguments, turns: Turns) -> bool:
    """Whether the template writes the call inside markup that its model must write too."""
    write = partial(turns.calls, [CALL], shape, known.call_id)
    before, _, after = squeezed(write()).partition(squeezed(call_in(known)))
    opener, _, rest = squeezed(write(Word.ASIDE)).partition(Word.ASIDE)
    closer = before.removeprefix(opener)
    if opener and closer and rest.startswith(closer):  # it frames the text beside the call
        before = ""
    around = before + after
    return bool(turns.markup.markers(around) if known.has_marker else around)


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
