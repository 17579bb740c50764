"""The library's entry: one schema, enforced as the decoder enforces it, with no model."""

from __future__ import annotations

import random
import time

from strictcall_grammars.formats.qwen import QWEN
from strictcall_grammars.instances import respell_integers
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import Grammar
from strictcall_grammars.schema import Schema, load_schema
from strictcall_grammars.schema.errors import DeadEndError
from strictcall_grammars.schema.nodes import Object, reachable
from strictcall_grammars.spec import ReplySpec
from strictcall_grammars.vocabulary import Vocabulary, byte_vocabulary
from strictcall_grammars.walks import MAX_TOKENS, walk

_STOP = 256
# Most walks that run long never end, so the first restarts come early.
_WALK_LIMITS = [*[5000] * 18, *[MAX_TOKENS] * 2]
_BYTES_PER_KEY = 100
_SAMPLING_SECONDS = 5  # for walks that relaxed masks let pass, and the validator does not


def value_grammar(schema: Schema, vocabulary: Vocabulary) -> Grammar:
    """For a bare JSON value, which uses none of a format's markers."""
    return Grammar(ReplySpec(QWEN, answer=schema), vocabulary)


class CompiledSchema:
    """A schema to test texts against and to sample from, through the decoder's own masks."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._value = schema, schema.value
        nodes = (node for value in reachable(schema.value) for node in value.options)
        self.most_required = max(
            (len(n.required) for n in nodes if isinstance(n, Object)), default=0
        )
        self._grammar = value_grammar(schema, byte_vocabulary())

    def accepts(self, text: str | bytes) -> bool:
        """Whether the server could deliver exactly this JSON text."""
        raw = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        is_written = all(map(Constraint(self._grammar).accept, [*raw, _STOP]))
        return is_written and not self._is_taken_back(raw.decode())

    def _is_taken_back(self, text: str) -> bool:
        return self._schema.is_relaxed and self._schema.validator.fault(text) is not None

    def sample(self, seed: int, tidy: bool = False) -> str:
        """The JSON text of a random walk through the decoder's masks. A `tidy` one prefers
        short words and small numbers."""
        generator, more = random.Random(seed), self.most_required * _BYTES_PER_KEY
        limits, taken_back = list(_WALK_LIMITS), 0
        deadline = time.thread_time() + _SAMPLING_SECONDS
        while limits and not (taken_back and time.thread_time() > deadline):
            try:
                text = walk(Constraint(self._grammar), generator, limits[0] + more, tidy)
            except DeadEndError:
                del limits[0]
                continue
            if not self._is_taken_back(text):
                return respell_integers(self._schema, text)
            taken_back += 1
        raise DeadEndError("no random walk found a value")


def compile_schema(schema: object, extra_keys: bool = False) -> CompiledSchema:
    """Raises `SchemaError` unless the whole of `schema` can be enforced.

    An object that declares properties and is silent on `additionalProperties` takes no other keys,
    unless `extra_keys` leaves it open, as the specification does.
    """
    return CompiledSchema(load_schema(schema, extra_keys=extra_keys))
