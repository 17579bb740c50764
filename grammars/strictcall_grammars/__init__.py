"""JSON Schemas and tool-call formats as token masks. No server and no model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from strictcall_grammars.schema.errors import DeadEndError, SchemaError, UnsatisfiableSchemaError

if TYPE_CHECKING:
    from strictcall_grammars.standalone import CompiledSchema, compile_schema


def __getattr__(name: str) -> Any:
    # These import xgrammar and so torch, which a compiler process must not pay for.
    if name in ("CompiledSchema", "compile_schema"):
        from strictcall_grammars import standalone

        return getattr(standalone, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "CompiledSchema",
    "DeadEndError",
    "SchemaError",
    "UnsatisfiableSchemaError",
    "compile_schema",
]
