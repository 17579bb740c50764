"""Dialects, and references within one document, by the `referencing` library."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from referencing import Registry, jsonschema
from referencing.exceptions import Unresolvable

from strictcall_grammars.schema.errors import SchemaError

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
        # Many schemas give their subschemas ids, and still mean pointers from the top.
        for start in [resolver, self.resolver] if reference.startswith("#/") else [resolver]:
            try:
                is_recursive = keyword == "$recursiveRef"
                found = (
                    jsonschema.lookup_recursive_ref(start)
                    if is_recursive
                    else start.lookup(reference)
                )
                break
            except (Unresolvable, *_MALFORMED):
                continue
        else:
            reason = "points to nothing in this schema, and nothing is fetched"
            raise SchemaError(at, keyword, f"{reason}: {reference[:200]}")
        if not isinstance(found.contents, dict | bool):
            raise SchemaError(at, keyword, f"does not point to a schema: {reference[:200]}")
        pointers, is_dynamic = self._survey
        scope = [uri for uri, _ in found.resolver.dynamic_scope()] if is_dynamic else []
        outermost_first = tuple(dict.fromkeys(reversed(scope)))
        pointer = pointers.get(id(found.contents), at)
        return Target(found.contents, pointer, found.resolver, outermost_first)

    @cached_property
    def _survey(self) -> tuple[dict[int, str], bool]:
        """Each object's pointer, and whether any reference is dynamic."""
        pointers: dict[int, str] = {}
        queue, is_dynamic = [(self._root, "")], False
        for value, pointer in queue:  # grows
            if isinstance(value, dict | list) and id(value) not in pointers:
                pointers[id(value)] = pointer
                members = value.items() if isinstance(value, dict) else enumerate(value)
                for name, member in members:
                    is_dynamic = is_dynamic or name in REFERENCES[1:]
                    if isinstance(member, dict | list):
                        queue.append((member, child(pointer, name)))
        return pointers, is_dynamic
