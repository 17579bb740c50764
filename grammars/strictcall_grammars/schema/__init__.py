"""JSON Schema → checked document → normal form, which the guard and the masks both read."""

from __future__ import annotations

import hashlib
import pickle
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from strictcall_grammars.schema.errors import SchemaError, UnsatisfiableSchemaError
from strictcall_grammars.schema.nodes import Value, reachable
from strictcall_grammars.schema.normalize import normalize
from strictcall_grammars.schema.reader import read
from strictcall_grammars.schema.satisfiable import UNSATISFIABLE
from strictcall_grammars.schema.validator import Validator, standard_form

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
    is_loose: bool = field(default=False, compare=False)

    @cached_property
    def _unpacked(self) -> tuple[Value, Any]:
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

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared, (self.digest, self.packed, self.omitted, self.is_loose)


@cached(
    LRUCache(CACHE_BYTES, lambda s: ENTRY_BYTES + len(s.packed)), lambda digest, *_: digest, Lock()
)
def _shared(digest: bytes, packed: bytes, omitted: tuple[str, ...], is_loose: bool) -> Schema:
    """A schema that arrives again is not loaded again."""
    return Schema(digest, packed, omitted, is_loose)


def load_schema(
    schema: object, *, extra_keys: bool = False, point_zero: bool = True, is_tool: bool = False
) -> Schema:
    """Compiles in this process. Raises `SchemaError` unless `schema` can be enforced in full."""
    document = read(schema)
    try:
        root = normalize(document, extra_keys=extra_keys, point_zero=point_zero, is_tool=is_tool)
    except UnsatisfiableSchemaError as error:
        if extra_keys:
            raise
        normalize(document, extra_keys=True, point_zero=point_zero, is_tool=is_tool)
        advice = "with only the declared keys. Declare more, or set 'additionalProperties'."
        reason = f"{UNSATISFIABLE} {advice}"
        raise UnsatisfiableSchemaError(error.pointer, error.keyword, reason) from None
    return pack(root, standard_form(document))


def pack(root: Value, standard: Any) -> Schema:
    """`standard` is the same schema, for the validator."""
    values = reachable(root)
    try:
        Validator(standard)
    except ValueError as error:
        raise SchemaError("", "pattern", "is too large for the validator") from error
    packed = pickle.dumps((values, [value.options for value in values], standard))
    return Schema(hashlib.sha256(packed).digest(), packed)
