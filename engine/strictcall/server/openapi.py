"""The API's description. Routes read their own bodies, so FastAPI must be told of them."""

from __future__ import annotations

from functools import cache

from fastapi import FastAPI
from pydantic import BaseModel

from strictcall.protocols.base import Json

_PARTS: Json = {}  # of the bodies, by name


@cache
def takes(model: type[BaseModel]) -> Json:
    prefix = model.__name__
    schema = model.model_json_schema(ref_template=f"#/components/schemas/{prefix}.{{model}}")
    _PARTS.update({f"{prefix}.{name}": part for name, part in schema.pop("$defs", {}).items()})
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def describe(app: FastAPI) -> Json:
    document = app.openapi()
    document.setdefault("components", {}).setdefault("schemas", {}).update(_PARTS)
    return document
