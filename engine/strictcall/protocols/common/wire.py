"""Reading request bodies."""

from __future__ import annotations

import base64
import json
from collections.abc import Collection, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from strictcall.conversation import Json, template_options
from strictcall.errors import RequestError

MAX_CHOICES = 128

Penalty = Annotated[float, Field(ge=-2, le=2)]
Temperature = Annotated[float, Field(ge=0, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
TopK = Annotated[int, Field(ge=-1, lt=2**31)]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**63)]
StopStrings = Annotated[list[Annotated[str, Field(max_length=1024)]], Field(max_length=64)]
TemplateOptions = Annotated[Json, AfterValidator(template_options)]

_REASONING_PREFIX = b"strictcall:"

M = TypeVar("M", bound=BaseModel)


class Wire(BaseModel):
    """Null counts as absent. Unknown fields are kept, so that they can be named."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {name: member for name, member in value.items() if member is not None}

    def unknown(self, harmless: Collection[str] = (), refused: Collection[str] = ()) -> list[str]:
        names = [name for name, value in (self.model_extra or {}).items() if value]
        for name in names:
            if name in refused:
                raise RequestError(f"'{name}' is not supported", name)
        return [name for name in names if name not in harmless]


def parsed(model: type[M], value: Any, at: str = "") -> M:
    """A refusal names the field, and never quotes its value."""
    if not isinstance(value, dict):
        raise RequestError(f"{at or 'the request body'} must be a JSON object", at or None)
    try:
        return model.model_validate(value)
    except ValidationError as error:
        # Of a union's branches, the one that got furthest is the one that was meant.
        errors = error.errors(include_input=False)
        first = max(
            (one for one in errors if one["loc"][:1] == errors[0]["loc"][:1]),
            key=lambda one: len(_path(one["loc"])),
        )
    steps = (f"[{p}]" if isinstance(p, int) else f".{p}" for p in _path(first["loc"]))
    field = (at + "".join(steps)).lstrip(".")
    if first["type"] == "extra_forbidden":
        raise RequestError(f"'{field}' is not supported", field)
    reason = "Input should be an object" if first["type"] == "model_type" else first["msg"]
    raise RequestError(f"invalid '{field}': {reason}", field)


def _path(location: Sequence[int | str]) -> list[int | str]:
    """Without the names of unions' branches, which Pydantic puts in it."""
    return [p for p in location if isinstance(p, int) or not ("[" in p or p == "str")]


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def likeliest_only(top_p: float | None) -> dict[str, Any]:
    """Hosted APIs read a `top_p` of 0 as the likeliest token alone."""
    return {"top_p": None, "temperature": 0.0} if top_p == 0 else {}


def encode_reasoning(reasoning: str) -> str:
    """Reasoning, for a field that clients send back unread. It is encoded, not encrypted."""
    return base64.b64encode(_REASONING_PREFIX + reasoning.encode()).decode()


def decode_reasoning(signature: str) -> str:
    """Empty for another server's signature."""
    try:
        raw = base64.b64decode(signature + "==", altchars=b"-_")
    except ValueError:
        return ""
    return (
        raw[len(_REASONING_PREFIX) :].decode(errors="replace")
        if raw.startswith(_REASONING_PREFIX)
        else ""
    )


def check_not_forced(hosted: Sequence[str], name: str | None, has_others: bool) -> None:
    """For a choice that demands a call, to `name` or to any tool."""
    if name in hosted or (hosted and not name and not has_others):
        reason = f"the request forces '{name or hosted[0]}', a hosted tool that this server lacks"
        raise RequestError(reason, "tool_choice")
