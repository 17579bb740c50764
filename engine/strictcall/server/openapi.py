"""The API's description. Routes read their own bodies, so FastAPI must be told of them."""

from __future__ import annotations

import re
from functools import cache
from inspect import Parameter, Signature

from fastapi import FastAPI, Request
from pydantic import BaseModel

from strictcall.conversation import Json
from strictcall.protocols.base import Route

_PARTS: Json = {}  # of the bodies, by name


@cache
def body_of(model: type[BaseModel]) -> Json:
    prefix = model.__name__
    schema = model.model_json_schema(ref_template=f"#/components/schemas/{prefix}.{{model}}")
    _PARTS.update({f"{prefix}.{name}": part for name, part in schema.pop("$defs", {}).items()})
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def signature_of(route: Route) -> Signature:
    """FastAPI learns of a route's parameters from its endpoint's signature."""
    defaults = dict.fromkeys(re.findall(r"\{(\w+)", route.path), Parameter.empty) | {**route.query}
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=str, default=default)
        for name, default in defaults.items()
    ]
    request = Parameter("request", Parameter.KEYWORD_ONLY, annotation=Request)
    return Signature([request, *parameters])


def describe(app: FastAPI) -> Json:
    document = app.openapi()
    document.setdefault("components", {}).setdefault("schemas", {}).update(_PARTS)
    return document
