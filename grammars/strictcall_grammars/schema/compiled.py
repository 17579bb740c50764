"""JSON Schema → checked document → normal form, which the guard and the masks both read."""

from __future__ import annotations

import hashlib
import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from strictcall_grammars.schema.document import Document
from strictcall_grammars.schema.errors import TooCostlyError, UnsatisfiableSchemaError
from strictcall_grammars.schema.nodes import Array, Object, Value, declared_keys, reachable
from strictcall_grammars.schema.normalize import Options, normalize
from strictcall_grammars.schema.reader import read
from strictcall_grammars.schema.relaxation import STEPS, Relaxer, check_validation_cost
from strictcall_grammars.schema.satisfiable import UNSATISFIABLE
from strictcall_grammars.schema.validator import Standard, Validator, standard_form

# Of pickles, which take about ten times as much once they are loaded.
CACHE_BYTES = 32 << 20
ENTRY_BYTES = 16 << 10  # added for each, since even the smallest takes about twice this in use


@dataclass(frozen=True)
class Schema:
    """A compiled schema, which can key a cache and cross to another process."""

    digest: bytes
    packed: bytes = field(compare=False, repr=False)
    # Pointers, such as "/properties/filter", of subschemas that are broken and so never written.
    omitted: tuple[str, ...] = field(default=(), compare=False)
    # The masks admit more than the schema does, so the validator may refuse what they let pass.
    is_relaxed: bool = field(default=False, compare=False)

    @cached_property
    def _unpacked(self) -> tuple[Value, Standard]:
        values, options, standard = pickle.loads(self.packed)  # from a process of our own
        for value, nodes in zip(values, options, strict=True):
            value.options = nodes
        return values[0], standard

    @property
    def value(self) -> Value:
        return self._unpacked[0]

    @cached_property
    def validator(self) -> Validator:
        return Validator(self._unpacked[1])

    @property
    def declared_keys(self) -> set[str]:
        return declared_keys(self.value)

    @property
    def unwritable_keys(self) -> set[str]:
        """The declared keys that no value satisfies."""
        objects = [node for node in self.value.options if isinstance(node, Object)]
        members = [member for node in objects for member in node.properties.items()]
        return self.declared_keys - {key for key, value in members if value.is_possible}

    @cached_property
    def has_unmasked_order(self) -> bool:
        """Whether the masks may let some object of an answer stray from the order of its keys."""
        return any(
            (isinstance(node, Object) and len(node.order) > 1 and not node.is_ordered)
            or (isinstance(node, Array) and node.unique is not None)
            for value in reachable(self.value)
            for node in value.options
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared, (self.digest, self.packed, self.omitted, self.is_relaxed)


@cached(
    LRUCache(CACHE_BYTES, lambda s: ENTRY_BYTES + len(s.packed)), lambda digest, *_: digest, Lock()
)
def _shared(digest: bytes, packed: bytes, omitted: tuple[str, ...], is_relaxed: bool) -> Schema:
    """A schema that arrives again is not loaded again."""
    return Schema(digest, packed, omitted, is_relaxed)


def load_schema(
    schema: object,
    *,
    extra_keys: bool = False,
    point_zero: bool = True,
    is_tool: bool = False,
    keeps_order: bool = False,
    is_hurried: bool = False,
) -> Schema:
    """Compiles in this process. If it `is_hurried`, the masks hold little more than JSON's syntax.
    Raises `SchemaError` unless `schema` can be enforced in full."""
    document = read(schema)
    relaxer = Relaxer(document, is_hurried)
    standard = standard_form(document, relaxer.stand_ins)
    try:
        Validator(standard)
    except ValueError:  # a pattern is too much for its own engine
        standard = standard_form(document, None)
    relaxer.relax_strings_and_enums()
    options = Options(extra_keys, point_zero, is_tool, keeps_order)
    root = _relaxed_until_it_fits(document, relaxer, options, is_hurried)
    omitted = tuple(dict.fromkeys(error.pointer for error in document.dangling))
    return pack(root, standard, omitted, document.is_relaxed)


def _relaxed_until_it_fits(
    document: Document, relaxer: Relaxer, options: Options, is_hurried: bool
) -> Value:
    with suppress(TooCostlyError):
        if not is_hurried:
            return _normal_form(document, options)
    check_validation_cost(document)
    for keywords in STEPS[:-1]:
        if relaxer.drop(keywords) and not is_hurried:
            # What is dropped after the first step may have been all that declared a key.
            options = options._replace(extra_keys=options.extra_keys or keywords != STEPS[0])
            with suppress(TooCostlyError):
                return _normal_form(document, options)
    relaxer.drop(STEPS[-1])
    return _normal_form(document, options._replace(extra_keys=True))


def _normal_form(document: Document, options: Options) -> Value:
    try:
        return normalize(document, options)
    except UnsatisfiableSchemaError as error:
        if options.extra_keys:
            raise
        normalize(document, options._replace(extra_keys=True))
        advice = "with only the declared keys. Declare more, or set 'additionalProperties'."
        reason = f"{UNSATISFIABLE} {advice}"
        raise UnsatisfiableSchemaError(error.pointer, error.keyword, reason) from None


def pack(root: Value, standard: Standard, omitted: tuple[str, ...], is_relaxed: bool) -> Schema:
    """`standard` is the same schema, for the validator."""
    values = reachable(root)
    packed = pickle.dumps((values, [value.options for value in values], standard))
    digest = hashlib.sha256(packed + ascii((omitted, is_relaxed)).encode()).digest()
    return Schema(digest, packed, omitted, is_relaxed)
