"""Dialects, and references within one document, by the `referencing` library."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from referencing import Registry, jsonschema
from referencing.exceptions import Unresolvable

from strictcall_grammars.schema.errors import DanglingReferenceError, SchemaError

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
LATEST = 2020
_DRAFTS = {"draft-03": 4, "draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019}
_SPECIFICATIONS = {
    4: jsonschema.DRAFT4,
    6: jsonschema.DRAFT6,
    7: jsonschema.DRAFT7,
    2019: jsonschema.DRAFT201909,
    LATEST: jsonschema.DRAFT202012,
}
_DEFINITION = re.compile(r"/(?:\$defs|definitions)/([^/]+)\Z")
# The library takes a schema to be well formed.
_MALFORMED = (AttributeError, TypeError, ValueError, KeyError)


def child(pointer: str, *names: object) -> str:
    return pointer + "".join("/" + str(n).replace("~", "~0").replace("/", "~1") for n in names)


class Target(NamedTuple):
    schema: object
    pointer: str
    resolver: Any
    scope: tuple[str, ...]  # all that its dynamic references depend on


class References:
    """Resolves references inside one schema, by the rules of its draft."""

    def __init__(self, root: object) -> None:
        self._root = root
        top = root if isinstance(root, dict) else {}
        dialect = str(top.get("$schema"))
        self.draft = next((n for name, n in _DRAFTS.items() if name in dialect), LATEST)
        has_old_id = "$schema" not in top and "$id" not in top and isinstance(top.get("id"), str)
        self._specification = _SPECIFICATIONS[4 if has_old_id else self.draft]
        self._id = "id" if has_old_id or self.draft == 4 else "$id"
        base = top.get(self._id)
        base = base.partition("#")[0] if isinstance(base, str) else ""
        # A registry retrieves nothing unless it is told how.
        registry = Registry().with_resource(base, self._specification.create_resource(root))
        self.resolver = registry.resolver(base)

    def enter(self, schema: dict[str, Any], resolver: Any, at: str) -> Any:
        """The resolver for references inside a subschema."""
        if not isinstance(schema.get(self._id), str):
            return resolver
        try:
            return resolver.in_subresource(self._specification.create_resource(schema))
        except ValueError:
            raise SchemaError(at, self._id, "is not a URI") from None

    def follow(self, keyword: str, reference: object, resolver: Any, at: str) -> Target:
        if not isinstance(reference, str):
            raise SchemaError(at, keyword, "must be a string")
        for start, target in self._readings(reference, resolver, at):
            try:
                is_recursive = keyword == "$recursiveRef"
                found = (
                    jsonschema.lookup_recursive_ref(start) if is_recursive else start.lookup(target)
                )
                break
            except (Unresolvable, *_MALFORMED):
                continue
        else:
            reason = "points to nothing in this schema, and nothing is fetched"
            kind = DanglingReferenceError if reference.startswith("#") else SchemaError
            raise kind(at, keyword, f"{reason}: {reference[:200]}")
        if not isinstance(found.contents, dict | bool):
            raise SchemaError(at, keyword, f"does not point to a schema: {reference[:200]}")
        pointers, is_dynamic = self._survey
        scope = [uri for uri, _ in found.resolver.dynamic_scope()] if is_dynamic else []
        outermost_first = tuple(dict.fromkeys(reversed(scope)))
        pointer = pointers.get(id(found.contents), at)
        return Target(found.contents, pointer, found.resolver, outermost_first)

    def _readings(self, reference: str, resolver: Any, at: str) -> Iterator[tuple[Any, str]]:
        """The specification's, and then what else the author may have meant."""
        yield resolver, reference
        if not reference.startswith("#/"):
            return
        # Many schemas give their subschemas ids, and still mean pointers from the top.
        yield self.resolver, reference
        # A generator puts a whole schema inside another, with its pointers as they were.
        while at:
            yield self.resolver, f"#{quote(at, errors='replace')}{reference[1:]}"
            at = at.rpartition("/")[0]
        if name := _DEFINITION.fullmatch(unquote(reference[1:])):
            places = self._definitions.get(name[1], [])
            if places and all(schema == places[0][1] for _, schema in places):
                yield self.resolver, f"#{quote(places[0][0], errors='replace')}"

    @cached_property
    def _definitions(self) -> dict[str, list[tuple[str, object]]]:
        """The pointers and schemas that each name is defined as, anywhere."""
        found: dict[str, list[tuple[str, object]]] = {}
        for value, pointer in self._containers:
            if name := _DEFINITION.search(pointer):
                found.setdefault(name[1], []).append((pointer, value))
        return found

    @cached_property
    def _containers(self) -> list[tuple[Any, str]]:
        """Each object and list, with its pointer."""
        found, seen = [(self._root, "")], {id(self._root)}
        for value, pointer in found:  # grows
            assert isinstance(value, dict | list)
            for name, member in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(member, dict | list) and id(member) not in seen:
                    seen.add(id(member))
                    found.append((member, child(pointer, name)))
        return found

    @cached_property
    def _survey(self) -> tuple[dict[int, str], bool]:
        """Each object's pointer, and whether any reference is dynamic."""
        objects = [pair for pair in self._containers if isinstance(pair[0], dict)]
        is_dynamic = any(name in value for value, _ in objects for name in REFERENCES[1:])
        return {id(value): pointer for value, pointer in objects}, is_dynamic
