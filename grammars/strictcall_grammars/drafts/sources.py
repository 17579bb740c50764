"""The texts that drafts copy from."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from strictcall_grammars.drafts.question import Question

Tokens: TypeAlias = npt.NDArray[np.int32]

# As `cat -n`, grep and the file readers of agents put them before each line.
_LINE_NUMBER = re.compile(r"^ {0,8}L?\d{1,7}(?:\t|→| ?[|│:] ?)", re.MULTILINE)
_LEAST_NUMBERED_LINES = 3
_VALUE = re.compile(
    r"""(?<!\w)(?:["'`](?P<quotation>[^"'`\n]{1,200}+)["'`](?!\w)"""
    r"|(?<=\w )(?P<name>[A-Z][^\W\d_]{1,40}+(?: [A-Z][^\W\d_]{1,40}+){0,4}+)(?![\w@/-])"
    r"|(?P<word>[\w@/.#:+-]++))"
)
_IN_IDENTIFIER = re.compile(r"[\d_@/]")  # such as an id, a path or a date
# Its quote may be missing, where a result was cut short.
_STRING = re.compile(r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"?')


class Origin(IntEnum):
    """Where a stretch of the index comes from. Of equal matches, those in a later one are found
    first."""

    PHRASEBOOK = 0  # what assistants often write, from `phrasebook.txt`
    MEMORY = auto()  # earlier conversations' replies, if the operator keeps them
    PROMPT = auto()
    RESPELLED = auto()  # passages of the prompt, spelled as the reply would copy them
    VALUES = auto()  # names and ids in users' sentences, spelled as a call's values
    PREDICTION = auto()  # what the client expects the reply to be
    REPLY = auto()


@dataclass(frozen=True)
class Sources:
    """What a reply may copy from, besides its prompt and itself."""

    question: Question = field(default_factory=Question)
    texts: Mapping[Origin, Tokens] = field(default_factory=dict)


def respellings(text: str, in_json: bool) -> str:
    """The parts of a message that a reply would copy with other tokens than the prompt has.

    A file loses its line numbers, and a JSON result's strings their escapes. A reply that writes
    JSON strings then puts escapes of its own in.
    """
    passages = list(_unescaped_strings(text)) if text.lstrip()[:1] in ("{", "[") else []
    if "\n" in text.strip() or text.lstrip()[:1] not in ("{", "["):
        passages.append(text)
    passages = [_without_line_numbers(passage) for passage in passages]
    if in_json:
        passages = [json.dumps(passage, ensure_ascii=False)[1:-1] for passage in passages]
    # A search for each would take quadratic time in a result with thousands of strings.
    is_known = text.__contains__ if len(passages) <= 16 else lambda _: False
    quote = '"' if in_json else ""
    return "\n".join(f"{quote}{passage}{quote}" for passage in passages if not is_known(passage))


def likely_values(text: str) -> list[str]:
    """The names, ids and quotations in a sentence. A value's first word is tokenised otherwise
    after a quote or a tag than after a space, so the sentence alone would not match it."""
    values = []
    for match in _VALUE.finditer(text):
        if (word := match["word"]) is None:
            values.append(match["quotation"] or match["name"])
        elif _IN_IDENTIFIER.search(word):
            values.append(word.rstrip(".:"))
    return values


def _unescaped_strings(text: str) -> Iterator[str]:
    for string in _STRING.findall(text):
        if "\\" in string:
            with suppress(ValueError):
                yield json.loads(f'"{string}"').encode(errors="replace").decode()


def _without_line_numbers(text: str) -> str:
    plain, count = _LINE_NUMBER.subn("", text)
    return plain if count >= max(_LEAST_NUMBERED_LINES, text.count("\n") // 2) else text
