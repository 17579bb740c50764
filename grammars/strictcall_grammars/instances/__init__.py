"""JSON values beside their `Schema`: which rules they break, and their lossless respellings."""

from strictcall_grammars.instances.faults import UNKNOWN_KEY, Fault, find_faults
from strictcall_grammars.instances.order import (
    in_schema_order,
    may_be_written,
    skips_a_required_key,
)
from strictcall_grammars.instances.respelling import respell_integers, respelled, same_name
from strictcall_grammars.instances.values import (
    MISSING,
    Path,
    continued,
    differences,
    dumps,
    loads,
    plain,
    pointer,
    read_value,
    scalars,
    second_values,
    value_at,
    value_by_pointer,
    walk,
)

__all__ = [
    "MISSING",
    "UNKNOWN_KEY",
    "Fault",
    "Path",
    "continued",
    "differences",
    "dumps",
    "find_faults",
    "in_schema_order",
    "loads",
    "may_be_written",
    "plain",
    "pointer",
    "read_value",
    "respell_integers",
    "respelled",
    "same_name",
    "scalars",
    "second_values",
    "skips_a_required_key",
    "value_at",
    "value_by_pointer",
    "walk",
]
