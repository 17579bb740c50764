"""When two items of an array are the same.

A client parses a number with a point or an exponent to a double, so it finds a repeat in
`[1e-400, 0]`, where a validator with exact decimals finds none. Unique items must differ for both.
"""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal

from strictcall_grammars.schema.grid import as_double
from strictcall_grammars.schema.nodes import Datum, Inexact


def number(text: bytes) -> Datum:
    value = Decimal(text.decode())
    return value if text.lstrip(b"-").isdigit() or as_double(value) == value else Inexact(value)


def readings(datum: Datum) -> set[Datum]:
    """As it is written and as a client parses it, which is nearly always the same."""
    return {_read(datum, Decimal), _read(datum, as_double)}


def _read(datum: Datum, parse: Callable[[Decimal], Decimal]) -> Datum:
    if isinstance(datum, tuple):
        return tuple(_read(item, parse) for item in datum)
    if isinstance(datum, frozenset):
        return frozenset((key, _read(value, parse)) for key, value in datum)
    return parse(datum.written) if isinstance(datum, Inexact) else datum
