"""The failures that a caller can see. Each protocol renders them in its own shape."""

from __future__ import annotations


class StrictcallError(Exception):
    pass


class StartupError(StrictcallError):
    """The model can't be served as configured."""


class RequestError(StrictcallError):
    """The request is refused, before any token is generated."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class UnenforceableSchemaError(RequestError):
    pass


class ContextLengthError(RequestError):
    pass


class UnknownModelError(RequestError):
    pass


class GenerationError(StrictcallError):
    """The request was sound, but no reply could be produced."""
