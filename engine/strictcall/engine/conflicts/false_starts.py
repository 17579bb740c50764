"""The starts of a JSON answer that are wrong before they hold any value, so that the mask can mend
them and change no meaning."""

from __future__ import annotations

import json
import re

from strictcall.conversation import JsonSchema

# Each match ends where its answer could last have left the schema.
_NO_KEY = re.compile(rb'\s*\{\s*(?=[^\s"}])')
_RECITAL = re.compile(rb'\s*\{\s*"(?:type(?="\s*:\s*("\w+"))|\$schema(?="))')


def is_false_start(written: bytes, wanted: bytes, schema: JsonSchema | None) -> bool:
    """Whether the model, after `written`, went on to a first key that has no double quotes, or to
    recite the schema in place of an answer."""
    found = _NO_KEY.match(written + wanted) or _RECITAL.match(written + wanted)
    if not found or len(written) > found.end():
        return False
    types = filter(None, found.groups())
    return all(f'"type": {name.decode()}' in json.dumps(schema, default=str) for name in types)
