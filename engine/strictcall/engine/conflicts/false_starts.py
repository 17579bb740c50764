"""The starts of a JSON answer that are wrong before they hold any value, so that the mask can mend
them and change no meaning."""

from __future__ import annotations

import re

_TYPES = rb'"(?:object|array|string|number|integer|boolean)"'
# Each match ends where its answer could last have left the schema.
_UNQUOTED_KEY = re.compile(rb"\s*\{\s*(?=[\w'])")
_RECITED_SCHEMA = re.compile(rb'\s*\{\s*"(?:type(?="\s*:\s*%s)|\$schema(?="))' % _TYPES)


def is_false_start(written: bytes, wanted: bytes) -> bool:
    """Whether the model, after `written`, went on to a first key that has no double quotes, or to
    the schema itself in place of an answer."""
    found = (start.match(written + wanted) for start in (_UNQUOTED_KEY, _RECITED_SCHEMA))
    return any(one and len(written) <= one.end() for one in found)
