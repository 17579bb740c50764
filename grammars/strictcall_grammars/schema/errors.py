"""The refusal of a schema, and the one way in which an accepted schema can fail."""


class SchemaError(ValueError):
    """A schema that is malformed, or that can't be enforced.

    `pointer` is the JSON pointer of the subschema ("" for the root) that holds `keyword`.
    """

    def __init__(self, pointer: str, keyword: str, reason: str) -> None:
        super().__init__(pointer, keyword, reason)
        self.pointer = pointer
        self.keyword = keyword
        self.reason = reason

    def __str__(self) -> str:
        return f"'{self.keyword}' at '#{self.pointer}' {self.reason}"


class UnsatisfiableSchemaError(SchemaError):
    """A schema that no value satisfies, so that its tool can never be called."""


class TooCostlyError(SchemaError):
    """A schema whose masks would take too long to compile as it stands."""


class DanglingReferenceError(SchemaError):
    """A reference into the schema itself, to a place that it does not have."""


class DeadEndError(RuntimeError):
    """No token can continue the reply."""
