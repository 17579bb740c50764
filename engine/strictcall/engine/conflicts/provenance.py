"""Whose a value is. The model may change only its own, so a doubtful one counts as the user's."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from strictcall.conversation import Message
from strictcall.engine.conflicts.quantities import quantities
from strictcall_grammars.wanted.faults import UNKNOWN_KEY, Fault
from strictcall_grammars.wanted.values import MISSING, scalars, value_at

_WORD = re.compile(r"[a-z]+|\d+|[^\W_a-z\d]")
_NOT_LATIN = re.compile(r"[^\W\d_\x00-\u024f]")
# A model picks these for itself, in round numbers that any long conversation holds by chance.
_PAGING_KEY = re.compile(
    r"limit|pagesize|perpage|top[kn]|timeout[a-z]*|(?:max|num)(?:results|items|rows|lines|depth)"
)
_PAGING_WORD = re.compile(r"limit|time ?out|second|minute|hour|pages|限|超时|秒|分钟|小时|页", re.I)
_RECENT_MESSAGES = 3  # of the user's, since a question may come between a request and its call
_SHINGLE, _COPIED_SHARE = 3, 0.7


def words(text: str) -> list[str]:
    """Each Chinese character is a word."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", text))
    return [word.lstrip("0") or "0" for word in _WORD.findall(spaced.casefold())]


class Provenance:
    """The conversation's words and numbers, read only once there is a conflict."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._users = [message.content for message in messages if message.role == "user"]
        # What the assistant wrote earlier may be the user's by now, in a "yes, do that".
        self._text = "\n".join(message.content for message in messages)

    @cached_property
    def _words(self) -> str:
        return f" {' '.join(words(self._text))} "

    @cached_property
    def _letters(self) -> str:
        return self._words.replace(" ", "")

    @cached_property
    def _numbers(self) -> set[Decimal]:
        return quantities(self._text)

    @cached_property
    def _users_numbers(self) -> set[Decimal]:
        return quantities("\n".join(self._users))

    @cached_property
    def _recent(self) -> str:
        return "\n".join(self._users[-_RECENT_MESSAGES:])

    @cached_property
    def _recent_numbers(self) -> set[Decimal]:
        return quantities(self._recent)

    @property
    def _request(self) -> str:
        return self._users[-1] if self._users else ""

    def holds(self, value: Any) -> bool:
        """Whether the conversation has this number or string, in some spelling."""
        if isinstance(value, Decimal):
            return value.copy_abs() in self._numbers
        if not isinstance(value, str) or not (parts := words(value)):
            return False
        joined = "".join(parts)
        return f" {' '.join(parts)} " in self._words or (
            len(joined) > 5 and joined in self._letters
        )

    def supports(self, value: Any) -> bool:
        """Whether each string and number in `value` has some footing in the conversation."""
        return all(
            self._shares_a_word(one) if isinstance(one, str) else self.holds(one)
            for one in scalars(value)
            if isinstance(one, str | Decimal)
        )

    def is_models_own(self, fault: Fault, arguments: Any, is_optional: bool) -> bool:
        value = value_at(arguments, fault.path)
        key = next((step for step in reversed(fault.path) if isinstance(step, str)), "")
        if value is MISSING or value is None:
            return True
        if isinstance(value, bool):
            return fault.keyword != UNKNOWN_KEY or not self._shares_a_word(key)
        if isinstance(value, Decimal):
            return self._is_own_number(value, key, arguments, is_optional)
        if isinstance(value, str):
            if self.holds(value) or self._may_be_translated(value):
                return False
            # A summary or a remark has some of the user's words, but not in their order.
            is_remark = fault.keyword == UNKNOWN_KEY and len(words(value)) >= _SHINGLE
            if fault.keyword == "maxLength" or is_remark:
                return not self._is_copied(value)
            return not self._shares_a_word(value)
        if isinstance(value, list) and Decimal(len(value)) in self._recent_numbers:
            return False
        return not any(
            self.holds(one) or (isinstance(one, str) and self._may_be_translated(one))
            for one in scalars(value)
        ) and not (any(isinstance(one, Decimal) for one in scalars(value)) and self._numbers)

    def _is_own_number(self, value: Decimal, key: str, arguments: Any, is_optional: bool) -> bool:
        if value.copy_abs() in self._users_numbers:
            return False
        # It may be worked out from another number, as 120 minutes is from "two hours".
        given = (str(one) for one in scalars(arguments) if isinstance(one, str | Decimal))
        used = quantities(" | ".join(given))
        is_derived = not self._recent_numbers <= used
        if _PAGING_KEY.fullmatch("".join(words(key))) and value == value.to_integral_value():
            return not (is_derived and _PAGING_WORD.search(self._recent))
        return not (self.holds(value) or is_derived) and (is_optional or self._numbers <= used)

    def _shares_a_word(self, text: str) -> bool:
        parts = [w for w in words(text) if len(w) > 2 or not w.isascii() or w.isdigit()]
        return self.holds(text) or any(f" {part} " in self._words for part in parts)

    def _is_copied(self, text: str) -> bool:
        parts = words(text)
        starts = range(0, max(1, len(parts) - _SHINGLE + 1), max(1, len(parts) // 64))
        found = [f" {' '.join(parts[n : n + _SHINGLE])} " in self._words for n in starts]
        return sum(found) >= _COPIED_SHARE * len(found)

    def _may_be_translated(self, text: str) -> bool:
        has_letters = any(character.isalpha() for character in text)
        return has_letters and bool(_NOT_LATIN.search(text)) != bool(
            _NOT_LATIN.search(self._request)
        )
