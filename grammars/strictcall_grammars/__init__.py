"""JSON Schemas and tool-call formats as token masks. No server and no model."""

from strictcall_grammars.compiled import CompiledSchema, compile_schema
from strictcall_grammars.constraint import DeadEndError
from strictcall_grammars.schema.errors import SchemaError

__all__ = ["CompiledSchema", "DeadEndError", "SchemaError", "compile_schema"]
