"""The last check on a finished value, by a library that shares nothing with the decoder."""

from __future__ import annotations

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import jsonschema_rs

from strictcall_grammars.schema.bounds import LARGEST
from strictcall_grammars.schema.document import Document
from strictcall_grammars.schema.private_keywords import WRITTEN
from strictcall_grammars.strings.syntax import Group, spell

_REGEX_BYTES = 64 << 20


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key is repeated")
    return members


def _finite(text: str) -> Decimal:
    number = Decimal(text)
    if not number.is_finite() or number.copy_abs() > LARGEST:
        raise ValueError("a number overflows")
    return number


def standard_form(document: Document) -> Any:
    """As a JSON Schema that any validator reads."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            written = document.written.get(id(value))
            members = {plain(key): plain(member) for key, member in value.items()}
            return members | {WRITTEN: written} if written else members
        if isinstance(value, list):
            return list(map(plain, value))
        return spell(value) if isinstance(value, Group) else value

    return {"$ref": "#/$defs/0", "$defs": plain(document.definitions)}


class Validator:
    """Judges finished JSON against a schema's standard form."""

    def __init__(self, schema: Any) -> None:
        self.schema = schema
        self._validator = jsonschema_rs.Draft202012Validator(
            schema,
            validate_formats=True,
            offline=True,
            pattern_options=jsonschema_rs.FancyRegexOptions(size_limit=_REGEX_BYTES),
        )

    def errors(self, value: Any) -> Iterator[jsonschema_rs.ValidationError]:
        return self._validator.iter_errors(value)

    def fault(self, text: str) -> str | None:
        """What is wrong with the JSON `text`, without quoting it, or None."""
        try:
            value = json.loads(
                text,
                object_pairs_hook=_object,
                parse_float=_finite,
                parse_int=lambda digits: int(_finite(digits)),
                parse_constant=_finite,
            )
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            return f"it breaks '{error.schema_path[-1] if error.schema_path else 'false'}'"
        except (ValueError, RecursionError) as error:
            return f"it is not sound JSON: {error}"
        return None
