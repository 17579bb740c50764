"""strictcall's constraint, xgrammar's converter and llguidance, behind one interface."""

from __future__ import annotations

import json
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NamedTuple, Protocol

import llguidance
import xgrammar

from strictcall_grammars import SchemaError
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.schema import load_schema
from strictcall_grammars.spec import FullMask, Start
from strictcall_grammars.standalone import value_grammar
from strictcall_grammars.vocabulary import Mask, Vocabulary


class RefusedError(Exception):
    pass


class Matcher(NamedTuple):
    accept: Callable[[int], bool]
    fill_mask: Callable[[Mask], object]


class Engine(Protocol):
    name: str

    def compile(self, schema: Any) -> Callable[[], Matcher]:
        """With no cache, and silent objects left open. Raises `RefusedError`."""


class Ours:
    name, full_mask = "strictcall", FullMask.REPLY

    def __init__(self, vocabulary: Vocabulary, extra_keys: bool = True) -> None:
        self._vocabulary, self._extra_keys = vocabulary, extra_keys
        masks_of(vocabulary)  # part of loading a vocabulary, as the others' tries are

    def compile(self, schema: Any) -> Callable[[], Matcher]:
        self._vocabulary.compiler.clear_cache()
        try:
            compiled = load_schema(schema, extra_keys=self._extra_keys)
        except SchemaError as error:
            raise RefusedError(str(error)) from None
        grammar = value_grammar(compiled, self._vocabulary)

        def start() -> Matcher:
            constraint = Constraint(grammar, Start(full_mask=self.full_mask))
            if not compiled.is_relaxed:
                return Matcher(constraint.accept, constraint.fill_mask)

            def accept(token: int) -> bool:
                """What relaxed masks let pass is validated before it is delivered."""
                if not constraint.accept(token):
                    return False
                if not constraint.is_stopped:
                    return True
                text = b"".join(self._vocabulary.texts[one] for one in constraint.tokens)
                return compiled.validator.fault(text.decode()) is None

            return Matcher(accept, constraint.fill_mask)

        return start


class OursWatching(Ours):
    """With the masks that a request gets until the model violates the schema."""

    name, full_mask = "strictcall, watching", FullMask.MARKUP


class Converter:
    name = f"xgrammar {version('xgrammar')}"

    def __init__(self, vocabulary: Vocabulary, extra_keys: bool = True) -> None:
        self._compiler, self._is_strict = vocabulary.compiler, not extra_keys

    def compile(self, schema: Any) -> Callable[[], Matcher]:
        self._compiler.clear_cache()
        try:
            grammar = self._compiler.compile_json_schema(
                json.dumps(schema), strict_mode=self._is_strict
            )
        except RuntimeError as error:
            raise RefusedError(str(error)) from None

        def start() -> Matcher:
            matcher = xgrammar.GrammarMatcher(grammar)
            return Matcher(matcher.accept_token, matcher.fill_next_token_bitmask)

        return start


class _Tokens:
    """What llguidance asks of a tokenizer."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.eos_token_id = min(vocabulary.stop_ids)
        self.tokens = [text or b"<|%d|>" % i for i, text in enumerate(vocabulary.texts)]
        self.special_token_ids = [i for i, text in enumerate(vocabulary.texts) if not text]
        self._encode = vocabulary.encode

    def __call__(self, text: str) -> list[int]:
        if not isinstance(text, str):  # how it learns that bytes are not taken
            raise TypeError("text must be a string")
        return self._encode(text)


class Llguidance:
    name = f"llguidance {version('llguidance')}"

    def __init__(self, vocabulary: Vocabulary, extra_keys: bool = True) -> None:
        self._tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Tokens(vocabulary)))

    def compile(self, schema: Any) -> Callable[[], Matcher]:
        try:
            grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema))
        except ValueError as error:
            raise RefusedError(str(error)) from None
        first = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if first.is_error():
            raise RefusedError(first.get_error())

        def start() -> Matcher:
            matcher = first.deep_copy()
            return Matcher(
                matcher.consume_token,
                lambda mask: matcher.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes),
            )

        return start


def all_engines(vocabulary: Vocabulary, extra_keys: bool = True) -> list[Engine]:
    return [kind(vocabulary, extra_keys) for kind in (Ours, Converter, Llguidance)]
