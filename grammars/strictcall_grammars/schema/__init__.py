"""JSON Schema → checked document → normal form → xgrammar's EBNF."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import lru_cache

from strictcall_grammars.schema.nodes import Value
from strictcall_grammars.schema.normalize import normalize
from strictcall_grammars.schema.reader import read
from strictcall_grammars.schema.validator import Validator


@dataclass(frozen=True, eq=False)
class Schema:
    value: Value
    validator: Validator


def load_schema(
    schema: object, *, extra_keys: bool = False, point_zero: bool = True, is_tool: bool = False
) -> Schema:
    """Raises `SchemaError` unless `schema` can be enforced in full."""
    document = read(schema)
    value = normalize(document, extra_keys=extra_keys, point_zero=point_zero, is_tool=is_tool)
    return Schema(value, Validator(document))


@lru_cache(maxsize=1024)
def arguments_schema(schema_json: str) -> Schema:
    return load_schema(json.loads(schema_json), is_tool=True)


@lru_cache(maxsize=128)
def answer_schema(schema_json: str) -> Schema:
    # An answer streams as it is written, so an integer's 5.0 could not be respelled as 5.
    return load_schema(json.loads(schema_json), point_zero=False)
