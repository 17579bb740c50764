"""The failures that a caller can see. Each protocol renders them in its own shape."""

from __future__ import annotations

import traceback


class StrictcallError(Exception):
    """A failure that a caller may be told of, with its HTTP status and the field at fault."""

    status = 500
    code: str | None = None  # OpenAI's, where it has one
    field: str | None = None


class StartupError(StrictcallError):
    """The model can't be served as configured."""


class RequestError(StrictcallError):
    """The request is refused, before any token is generated."""

    status = 400

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class UnenforceableSchemaError(RequestError):
    code = "invalid_json_schema"


class ContextLengthError(RequestError):
    code = "context_length_exceeded"

    def __init__(self, prompt_tokens: int, context_length: int, qualifier: str = "") -> None:
        super().__init__(
            f"This model's maximum context length is {context_length} tokens, but the prompt has "
            f"{qualifier}{prompt_tokens}, which leaves no room for a reply.",
            "messages",
        )
        self.prompt_tokens, self.context_length = prompt_tokens, context_length


class TooManyImagesError(RequestError):
    def __init__(self, count: int, most: int) -> None:
        reason = f"the request has {count} images or files, and this server takes at most {most}"
        super().__init__(reason, "messages")


class UnreadableError(RequestError):
    """Of one image or file. Its message is a clause, such as "it is damaged"."""


class UnknownResponseError(RequestError):
    code = "previous_response_not_found"


class SocketAgeError(RequestError):
    code = "websocket_connection_limit_reached"


class UnknownKeyError(RequestError):
    status, code = 401, "invalid_api_key"


class ForbiddenError(RequestError):
    status, code = 403, "forbidden"


class NotFoundError(RequestError):
    status, code = 404, "not_found"


class UnknownModelError(NotFoundError):
    code = "model_not_found"


class WrongMethodError(RequestError):
    status, code = 405, "method_not_allowed"


class SlowRequestError(RequestError):
    status, code = 408, "request_timeout"


class TooLargeError(RequestError):
    status, code = 413, "request_too_large"


class UpgradeRequiredError(RequestError):
    status, code = 426, "upgrade_required"


class OverloadedError(RequestError):
    status, code = 429, "rate_limit_exceeded"


class DeclinedError(StrictcallError):
    """A decline, where the operator wants a run to fail on it. No client retries this status."""

    status, code = 422, "schema_conflict"


class GenerationError(StrictcallError):
    """The request was sound, but no reply could be produced."""


class EngineStoppedError(GenerationError):
    status = 503


class StorageError(GenerationError):
    status = 503


class UnreachableError(RequestError):
    """Of an MCP server. Its message is for clients, and holds no address or secret."""

    status, code = 424, "mcp_server_unreachable"


class MisconfiguredServerError(RequestError):
    status, code = 424, "mcp_server_misconfigured"


class FailedAfterExecutionError(StrictcallError):
    """Stands for any failure once a tool has run. Clients retry a 408, 409, 429 or 5xx."""

    status, code = 424, "failed_after_execution"


def without_text(error: BaseException) -> str:
    """An unforeseen error for the log: its kind and place. Its message might quote a user."""
    return (
        f"{type(error).__name__} at\n{''.join(traceback.format_tb(error.__traceback__))}".rstrip()
    )
