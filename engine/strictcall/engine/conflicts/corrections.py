"""When the model may write a value again, and what its new value must keep of the old one."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeAlias

from strictcall.engine.conflicts.provenance import Provenance, words
from strictcall.engine.conflicts.quantities import quantities
from strictcall_grammars.wanted.dates import read_moment
from strictcall_grammars.wanted.faults import UNKNOWN_KEY, Fault
from strictcall_grammars.wanted.values import MISSING, dumps, scalars, value_at, walk

# Of the arguments after the correction.
Check: TypeAlias = Callable[[Any], bool]


def correction_check(
    fault: Fault, arguments: Any, is_optional: bool, provenance: Provenance
) -> Check | None:
    """None where the value must not change."""
    path, wanted = fault.path, value_at(arguments, fault.path)

    def new_value(test: Callable[[Any], object]) -> Check:
        return lambda new: bool(test(value_at(new, path)))

    if provenance.is_models_own(fault, arguments, is_optional):
        # What the call can't do without is not the model's to make up.
        is_needed = wanted in (MISSING, None, "", []) or fault.keyword == "enum"
        if is_needed and not is_optional:
            return new_value(lambda v: provenance.supports(v) or _is_moved(v, arguments))
        return lambda _: True
    if fault.keyword == UNKNOWN_KEY:  # another key may take its value
        return lambda new: _is_carried(wanted, value_at(new, path[:-1]), provenance)
    if fault.keyword == "type":
        return new_value(lambda value: _is_recast(wanted, value))
    if fault.keyword == "format" and isinstance(wanted, str):
        lacks = _lacks_a_part(wanted, str(fault.rule))
        return lacks and new_value(lambda value: isinstance(value, str) and lacks(value))
    return None


def is_name(text: str) -> bool:
    """Whether a short code may stand for `text`, as CA does for California."""
    return not (text.isupper() or any(map(str.isdigit, text))) and any(map(str.isalpha, text))


def overlaps(value: Any, other: Any) -> bool:
    """Whether they have a word or a number in common."""
    return not _content(value).isdisjoint(_content(other))


def _content(value: Any) -> set[str]:
    texts = (one if isinstance(one, str) else dumps(one) for one in scalars(value))
    return {word for text in texts for word in words(re.sub(r"(?<=\d)\.0+\b", "", text))}


def _is_carried(wanted: Any, members: Any, provenance: Provenance) -> bool:
    """A wrapper's own words, such as the names of the keys inside it, are no loss."""
    keys = {word for path, _ in walk(members) for key in path for word in words(str(key))}
    lost = _content(wanted) - _content(members) - keys
    return not (any(map(provenance.holds, lost)) if isinstance(wanted, dict) else lost)


def _is_moved(value: Any, arguments: Any) -> bool:
    """Whether the call had it already, under another key."""
    return any(value == one for _, one in walk(arguments))


def _is_recast(wanted: Any, value: Any) -> bool:
    """Whether all that changed is the type, as from "$9.99" to 9.99, or from "a, b" to a list."""
    if value is MISSING:
        return False
    if isinstance(wanted, str) and isinstance(value, Decimal):
        is_signed_alike = bool(re.match(r"\W*[-−]|minus|negative|负", wanted)) == (value < 0)
        is_code = re.match(r"\W*0\d\d", wanted) or (not wanted.isascii() and wanted.isdigit())
        return not is_code and quantities(wanted) == {value.copy_abs()} and is_signed_alike
    numbers = [one for one in scalars(wanted) if isinstance(one, Decimal)]
    kept = quantities(dumps(value))
    is_same = _content(wanted) - {"and", "和"} == _content(value) - {"and", "和"}
    return is_same and all(number.copy_abs() in kept for number in numbers)


def _lacks_a_part(wanted: str, format_name: str) -> Callable[[str], bool] | None:
    """If `wanted` is sound as far as it goes: whether a string is the same, with the rest."""
    if format_name in ("uri", "iri"):
        return lambda text: text.removesuffix("/").endswith(f"//{wanted.removesuffix('/')}")
    if format_name not in ("date", "time", "date-time"):
        return None
    old = read_moment(wanted)
    is_yearless = old is None
    old = old or read_moment(f"{wanted} 2000") or read_moment(f"2000-{wanted}")
    if old is None or len(old.days) > 1:
        return None

    def is_completed(text: str) -> bool:
        new = read_moment(text)
        if new is None or (old.clock and not new.clock) or (old.days and not new.days):
            return False
        days = {day.replace(year=2000) if is_yearless else day for day in new.days}
        if old.clock and new.clock:
            is_same_time = old.clock[:2] == new.clock[:2]
            is_same_second = float(old.clock.second or 0) == float(new.clock.second or 0)
            if not (
                is_same_time and is_same_second and old.clock.offset in (None, new.clock.offset)
            ):
                return False
        return not old.days or days == old.days

    return is_completed
