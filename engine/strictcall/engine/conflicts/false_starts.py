"""The starts of a JSON answer that are wrong before they hold any value, so that the mask can mend
them and change no meaning."""

from __future__ import annotations

import json
import re

from strictcall.conversation import JsonSchema

# Each match ends where its answer could last have left the schema.
_NO_KEY = re.compile(rb'\s*\{\s*(?=[^\s"}])')
_RECITAL = re.compile(rb'\s*\{\s*"(?:type(?="\s*:\s*("\w+"))|\$schema(?="))')
_LISTED_VALUES = re.compile(r'"(enum|const|default|examples)":')


def is_false_start(written: bytes, wanted: bytes, schema: JsonSchema | None) -> bool:
    """Whether the model, after `written`, went on to a first key that has no double quotes, or to
    recite the schema in place of an answer."""
    if found := _NO_KEY.match(written + wanted):
        return len(written) <= found.end()
    if not (found := _RECITAL.match(written + wanted)) or len(written) > found.end():
        return False
    shown = json.dumps(schema, default=str)
    is_its_type = not found[1] or f'"type": {found[1].decode()}' in shown
    # A model that is copying the schema would go on to copy a value from it.
    return is_its_type and not _LISTED_VALUES.search(shown)
