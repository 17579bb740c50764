"""Arguments that the operator sets: out of the schema that others see, and into each call."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import unquote

from strictcall.conversation import Json
from strictcall.tool_loop.mcp.config import KEY_NAME, ServerConfig, map_texts

_DEFINITIONS = ("$defs", "definitions")
_BRANCHES = ("allOf", "anyOf", "oneOf")
# Rules that tie arguments together. Each group stands or goes as one.
_TIES = (
    *(("if", "then", "else"), ("not",), ("examples",), ("default",)),
    *(("dependentRequired",), ("dependentSchemas",), ("dependencies",)),
)


@dataclass(frozen=True)
class Binding:
    """One tool's bound arguments, and its schema as its server lists it."""

    values: Mapping[str, Any]
    schema: Mapping[str, Any]
    reserved: Collection[str]  # those names, and the ones that are bound for all tools

    @classmethod
    def of(cls, tool: str, schema: Mapping[str, Any], config: ServerConfig) -> Self | None:
        """What is bound for "*" goes to each tool that has such an argument."""
        for_all, own = config.bind.get("*", {}), config.bind.get(tool, {})
        if not (for_all or own):
            return None
        values = {name: one for name, one in for_all.items() if name in declared(schema)} | own
        return cls(values, schema, {*for_all, *own})

    def open_schema(self) -> Json:
        """For the other arguments. It may admit too much, so the whole call is checked too."""
        if not self.values:
            return dict(self.schema)
        whole = _unshared(self.schema, self.values)
        return _pruned(_without(whole, self.values, whole, ()))

    def overridden(self, arguments: str) -> str | None:
        """A bound argument that a call sets, as an open schema lets it.

        Some servers read names in any case, so `User` must not stand beside a bound `user`.
        """
        bound = {name.casefold() for name in self.reserved}
        free = declared(self.schema).keys() - self.values.keys()
        names = (name for name in json.loads(arguments) if name not in free)
        return next((name for name in names if name.casefold() in bound), None)

    def completed(self, arguments: str, key_name: str) -> str:
        values = map_texts(dict(self.values), lambda text: text.replace(KEY_NAME, key_name))
        return json.dumps(json.loads(arguments) | values)


def declared(schema: Mapping[str, Any]) -> Json:
    """The schema of each argument that a tool names, at its top or in a branch there."""
    parts = _parts(schema, schema, set())
    return {name: one for part in parts for name, one in _object(part.get("properties")).items()}


def _parts(schema: Any, root: Mapping[str, Any], seen: set[int]) -> Iterator[Mapping[str, Any]]:
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    inner = [one for key in _BRANCHES for one in _list(schema.get(key))]
    inner += [_target(schema, root), schema.get("then"), schema.get("else")]
    for one in (*inner, *_object(schema.get("dependentSchemas")).values()):
        yield from _parts(one, root, seen)
    yield schema


def _unshared(schema: Mapping[str, Any], names: Collection[str]) -> Json:
    """Others may refer to a bound argument's schema, as Zod has them do. They get a copy."""
    copies = {f"Shared{n}Type": name for n, name in enumerate(names)}

    def moved(text: str) -> str:
        for copy, name in copies.items():
            if f"{unquote(text)}/".startswith(f"#/properties/{_step(name)}/"):
                return "/".join([f"#/$defs/{copy}", *text.split("/")[3:]])
        return text

    own = _object(schema.get("properties"))
    added = {copy: own[name] for copy, name in copies.items() if name in own}
    return dict(map_texts({**schema, "$defs": _object(schema.get("$defs")) | added}, moved))


def _pruned(schema: Json) -> Json:
    """With only the definitions that it leads to. The others could show a bound argument."""
    kept = {key: one for key, one in schema.items() if key not in _DEFINITIONS}
    unused = {(k, n): one for k in _DEFINITIONS for n, one in _object(schema.get(k)).items()}
    parts: list[Any] = [dict(kept)]
    while parts:
        text = unquote(json.dumps(parts.pop(), ensure_ascii=False))
        for key, name in list(unused):
            if any(f"#/{key}/{_step(name)}{end}" in text for end in '"/'):
                parts.append(one := unused.pop((key, name)))
                kept.setdefault(key, {})[name] = one
    return kept


def _step(name: str) -> str:
    """As a JSON pointer spells it."""
    return name.replace("~", "~0").replace("/", "~1")


def _without(
    schema: Any, names: Collection[str], root: Mapping[str, Any], followed: tuple[str, ...]
) -> Any:
    if not isinstance(schema, dict):
        return schema
    rest, target = dict(schema), _target(schema, root)
    for group in _TIES:
        text = json.dumps([rest.get(key) for key in group])
        if any(json.dumps(name) in text for name in names):
            rest = {key: one for key, one in rest.items() if key not in group}
    rest.pop("minProperties", None)
    if "properties" in rest:
        rest["properties"] = {
            n: s for n, s in _object(rest["properties"]).items() if n not in names
        }
    if "required" in rest:
        rest["required"] = [name for name in _list(rest["required"]) if name not in list(names)]
    for key in rest.keys() & _BRANCHES:
        rest[key] = [_without(one, names, root, followed) for one in _list(rest[key])]
    more = []
    if "oneOf" in rest:  # a bound argument may be all that told its branches apart
        more.append({"anyOf": rest.pop("oneOf")})
    if target is not None and (reference := rest.pop("$ref")) not in followed:
        more.append(_without(target, names, root, (*followed, reference)))
    return rest | ({"allOf": [*rest.get("allOf", ()), *more]} if more else {})


def _target(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Any:
    """What its `$ref` leads to, if that is one of the tool's own definitions."""
    match str(schema.get("$ref")).split("/"):
        case ["#", key, name] if key in _DEFINITIONS:
            return _object(root.get(key)).get(name)
    return None


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
