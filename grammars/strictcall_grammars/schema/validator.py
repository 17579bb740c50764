"""The last check on a finished value, by a library that shares nothing with the decoder."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

import jsonschema_rs

from strictcall_grammars.schema.bounds import LARGEST
from strictcall_grammars.schema.reader import Document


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


class Validator:
    def __init__(self, document: Document) -> None:
        self._validator = jsonschema_rs.Draft202012Validator(
            document.as_json_schema(), offline=True
        )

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
