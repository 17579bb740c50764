"""Learns a format from the calls that a template writes, and keeps it only if it reads others."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

from strictcall.model.recognition.markup import squeezed
from strictcall.model.recognition.patterns import Drafting, UnfitError
from strictcall.model.recognition.round_trip import reads_back
from strictcall.model.recognition.turns import Turns
from strictcall.model.samples import CALL, Arguments, Word
from strictcall_grammars.formats import Format


def derived(turns: Turns) -> tuple[Format, Arguments] | None:
    """With the kind of arguments from which the template writes it."""
    for shape in Arguments:
        if not (ending := turns.ending(shape)):
            continue
        write = partial(turns.calls, shape=shape)
        with suppress(UnfitError):
            draft = Drafting(write, turns.markup, turns.frame.text_opener).format()
            draft = replace(draft, python_words=bool(draft.parameter) and "True" in write([CALL]))
            draft = _with_preamble(framed(draft, turns, ending.stop), turns, shape)
            # A marker that ends an answer can't also open a call.
            if turns.markup.leading(draft.opener) not in turns.ends and reads_back(draft, write):
                return draft, shape
        # Text passes through any template. It shows the model's spelling only where the template
        # has none of its own for an object.
        if shape is Arguments.OBJECT and not turns.prints_as_python:
            break
    return None


def framed(draft: Format, turns: Turns, stop: str = "") -> Format:
    """With the template's markup for reasoning and text, and the tokens that end its turns."""
    head, reasoning, text_opener = turns.frame
    draft = replace(
        draft, text=(f"{text_opener}$text",), farewells=tuple(filter(None, [turns.farewell]))
    )
    if reasoning:
        # Some prompts show whether the model is to reason. Without that sign, it always may.
        opener, closer = map(str.strip, reasoning)
        prompts = [turns.renderer.attempt(enable_thinking=on, thinking=on) for on in (True, False)]
        is_told = any(prompt.rstrip().endswith((opener, closer)) for prompt in prompts)
        is_unasked = head.rstrip().endswith(closer) or (not is_told and len(set(prompts)) == 1)
        draft = replace(draft, reasoning=reasoning, reasons_unasked=is_unasked)
    stops = dict.fromkeys(filter(None, [stop, *turns.ends]))
    return replace(draft, stops=tuple(one for one in stops if one not in markup_of(draft)))


def markup_of(tool_format: Format) -> str:
    """All that a model writes in this format before its turn is over."""
    patterns = (*tool_format.markup, *tool_format.text, *tool_format.farewells)
    others = (tool_format.call_separator, tool_format.preamble, *tool_format.reasoning)
    return "\n".join(filter(None, (*patterns, *others)))


def _with_preamble(draft: Format, turns: Turns, shape: Arguments) -> Format:
    """Where text before a call has markup of its own."""
    calls = turns.calls([CALL], shape)
    opener, is_kept, rest = turns.calls([CALL], shape, content=Word.ASIDE).partition(Word.ASIDE)
    if not (is_kept and rest.endswith(calls) and squeezed(rest) != squeezed(calls)):
        return draft
    closer = rest.removesuffix(calls)
    if turns.farewell:  # which commits, and would otherwise rule the call out
        closer = closer.replace(turns.farewell, f"{turns.farewell}!", 1)
    preamble = f"{opener}$text{closer}"
    return replace(
        draft, preamble=preamble, stops=tuple(s for s in draft.stops if s not in preamble)
    )
