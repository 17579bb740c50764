"""Compiles a JSON Schema, or the grammar of a free-form text, to a `Schema`."""

from strictcall_grammars.schema.compiled import Schema, load_schema
from strictcall_grammars.schema.isolated import CompilerBusyError, Kind, SchemaCompiler
from strictcall_grammars.schema.reader import KEYWORDS, STRING_FORMATS, subschemas
from strictcall_grammars.schema.references import child
from strictcall_grammars.schema.text_input import INPUT, arguments_schema, load_text_input

__all__ = [
    "INPUT",
    "KEYWORDS",
    "STRING_FORMATS",
    "CompilerBusyError",
    "Kind",
    "Schema",
    "SchemaCompiler",
    "arguments_schema",
    "child",
    "load_schema",
    "load_text_input",
    "subschemas",
]
