"""The signs of the patterns in which a format is declared."""

from __future__ import annotations

import re

# Splits a pattern into text and, at odd places, what is not text.
SIGNS = re.compile(r"(\$[a-z]+|~\s*|!)")
VALUE_SLOT = re.compile(r"\$(?:value|string|json)")
PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}
JSON_WORDS = {python: word for word, python in PYTHON_WORDS.items()}


def fill(pattern: str, **slots: str) -> str:
    """In the usual spelling."""
    return SIGNS.sub(lambda sign: slots[sign[0][1:]] if "$" in sign[0] else sign[0][1:], pattern)
