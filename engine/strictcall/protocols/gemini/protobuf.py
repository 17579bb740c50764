"""Protobuf's JSON, which takes each field in several spellings."""

from __future__ import annotations

from typing import Annotated, TypeVar

from pydantic import BeforeValidator, ConfigDict
from pydantic.alias_generators import to_camel

from strictcall.protocols.common.wire import Wire

T = TypeVar("T")

# A repeated field takes a lone value too.
Repeated = Annotated[list[T], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)


class Proto(Wire):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)
