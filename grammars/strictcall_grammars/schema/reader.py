"""Checks a user's schema and reduces it to a `Document`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from strictcall_grammars.schema.assertions import (
    ASSERTIONS,
    MAX_DEPTH,
    Assertions,
    ReadPattern,
    pattern_errors,
)
from strictcall_grammars.schema.document import Document, Part, Subschema
from strictcall_grammars.schema.errors import DanglingReferenceError, SchemaError
from strictcall_grammars.schema.idioms import standard_keywords
from strictcall_grammars.schema.private_keywords import ALSO, IS_TEST, STANDS_FOR
from strictcall_grammars.schema.references import REFERENCES, References, child
from strictcall_grammars.strings.formats import FORMATS
from strictcall_grammars.strings.syntax import parse

MAX_SUBSCHEMAS = 50_000

SINGLES = (
    *("not", "if", "then", "else", "items", "contains", "unevaluatedItems"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
)
LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
MAPS = ("properties", "patternProperties", "dependentSchemas")
# These test a value rather than describe it, so their `properties` never close an object.
_TESTS = ("not", "if", "then", "else", "contains", "dependentSchemas", "dependencies")
_SINCE = {
    **dict.fromkeys(["const", "contains", "propertyNames"], 6),
    **dict.fromkeys(["if", "then", "else"], 7),
    **dict.fromkeys(["dependentRequired", "dependentSchemas"], 2019),
}
STRING_FORMATS = frozenset(FORMATS)
KEYWORDS = frozenset(
    (
        *(*SINGLES, *LISTS, *MAPS, *REFERENCES, *ASSERTIONS),
        *("dependentRequired", "dependencies", "additionalItems", "$defs", "definitions"),
        *("$schema", "$id", "$anchor", "$dynamicAnchor", "$comment", "title", "description"),
        *("default", "examples", "example", "deprecated", "readOnly", "writeOnly", "discriminator"),
        *("extends", "disallow", "divisibleBy"),
    )
)


class _Place(NamedTuple):
    """Where a subschema stands in the user's schema."""

    at: str
    resolver: Any
    depth: int = 0
    is_test: bool = False


def read(schema: object) -> Document:
    return _Reader(schema).document()


def _key(value: object) -> object:
    """Tells clean parts apart, once their own subschemas have been shared."""
    if isinstance(value, list):
        return tuple(id(item) if isinstance(item, dict) else _key(item) for item in value)
    if isinstance(value, dict):
        return tuple(value), _key(list(value.values()))
    return type(value), value


class _Reader:
    """Copies the keywords that it knows, in one dialect, and follows each reference once."""

    def __init__(self, schema: object) -> None:
        self._references, self._assertions = References(schema), Assertions()
        self._document = Document(self._references.draft == 4)
        self._queue = [(schema, _Place("", self._references.resolver))]
        self._names: dict[object, int] = {}
        self._shared: dict[object, Part] = {}
        self._heights: dict[int, int] = {}
        self._subschemas = 0

    def document(self) -> Document:
        for index, (schema, place) in enumerate(self._queue):  # grows as references are met
            self._document.definitions[str(index)] = self._read(schema, place, "type")
        for definition in self._document.definitions.values():
            self._height(definition, 0)
        return self._document

    def _read(self, schema: object, place: _Place, via: str) -> Subschema:
        at, draft = place.at, self._references.draft
        self._subschemas += 1
        if self._subschemas > MAX_SUBSCHEMAS:
            raise SchemaError(at, via, f"is past the limit of {MAX_SUBSCHEMAS} subschemas")
        if place.depth > MAX_DEPTH:
            raise SchemaError(at, via, f"is past the limit of {MAX_DEPTH} levels")
        if isinstance(schema, bool):
            return schema
        if schema == []:  # PHP's {}
            schema = {} if at else {"properties": {}}
        if not isinstance(schema, dict):
            raise SchemaError(at, via, "needs a schema here: an object, true or false")
        given = standard_keywords(schema)
        if draft <= 7 and "$ref" in given:
            given = {"$ref": given["$ref"]}  # those drafts say to ignore the rest
        if place.depth:  # the target of a reference has been entered already
            place = place._replace(resolver=self._references.enter(given, place.resolver, at))
        later = {key: given.pop(key) for key in _SINCE if key in given and _SINCE[key] > draft}
        if "oneOf" in given and isinstance(rule := given.get("discriminator"), dict):
            later |= {"required": [rule["propertyName"]]} if "propertyName" in rule else {}
        clean = self._clean(given, place)
        if later:
            # Its author meant it, and a validator ignores it. It is enforced, but never relied
            # on to make a subschema fail, which suits both.
            clean[ALSO] = self._share(self._clean(later, place), at)
        shared = self._share(clean, at)
        if "pattern" in clean:
            written: Part = {
                k: given[k] for k in ("pattern", "minLength", "maxLength") if k in given
            }
            if isinstance(pattern := written["pattern"], ReadPattern):
                written["pattern"] = pattern.text
            self._document.written.setdefault(id(shared), written)
        return shared

    def _share(self, clean: Part, at: str, keyword: str | None = None) -> Subschema:
        """Equal subschemas become one object, and so are worked on once."""
        if not clean:
            return True
        key = tuple((name, _key(value)) for name, value in clean.items())
        if key not in self._shared:
            self._shared[key] = self._document.place(clean, at, keyword)
            self._document.parts.append(clean)
        return self._shared[key]

    def _clean(self, given: Part, place: _Place) -> Part:
        at = place.at
        clean = self._assertions.read(given, at) | self._children(given, place)
        if place.is_test and "properties" in clean:
            clean[IS_TEST] = True
        more = []
        for keyword in REFERENCES:
            if keyword in given:
                more.append(self._reference(keyword, given[keyword], place))
        if "const" in clean:
            more.append(self._fixed([clean.pop("const")], at, "const"))
        if any(isinstance(value, list | dict) for value in clean.get("enum", ())):
            more.append(self._fixed(clean.pop("enum"), at, "enum"))
        if len(more) == 1 and not clean and isinstance(more[0], dict):
            return more[0]
        return clean | ({"allOf": [*more, *clean.get("allOf", ())]} if more else {})

    def _fixed(self, values: list[Any], at: str, keyword: str) -> Subschema:
        """Arrays and objects as the schemas that only they satisfy."""
        scalars = [value for value in values if not isinstance(value, list | dict)]
        options: list[Part] = [{"enum": scalars}] if scalars else []
        for value in values:
            if isinstance(value, list):
                items = [self._fixed([item], at, keyword) for item in value]
                size: Part = {"type": ["array"], "minItems": len(value), "maxItems": len(value)}
                options.append(
                    size | {"prefixItems": items, STANDS_FOR: keyword} if items else size
                )
            elif isinstance(value, dict):
                members = {key: self._fixed([item], at, keyword) for key, item in value.items()}
                shape = {"type": ["object"], "properties": members, "required": list(value)}
                options.append(shape | {"additionalProperties": False, STANDS_FOR: keyword})
        shared = [self._share(option, at, keyword) for option in options]
        return shared[0] if len(shared) == 1 else self._share({"anyOf": shared}, at, keyword)

    def _children(self, schema: Part, place: _Place) -> Part:
        at = place.at

        def read(value: object, keyword: str, *name: object) -> Subschema:
            is_test = place.is_test or keyword in _TESTS
            inner = _Place(child(at, keyword, *name), place.resolver, place.depth + 1, is_test)
            return self._read(value, inner, keyword)

        def members(keyword: str) -> Part:
            found = schema.get(keyword, {})
            if not isinstance(found, dict) or not all(isinstance(key, str) for key in found):
                raise SchemaError(at, keyword, "must be an object")
            self._assertions.names(list(found), at, keyword)
            return found

        written = {keyword: keyword for keyword in (*SINGLES, *LISTS)}
        if isinstance(schema.get("items"), list):  # a tuple, before draft 2020-12
            written |= {"prefixItems": "items", "items": "additionalItems"}
        clean: Part = {
            k: read(schema[written[k]], written[k]) for k in SINGLES if written[k] in schema
        }
        for keyword in LISTS:
            if (name := written[keyword]) in schema:
                may_be_empty = keyword in ("allOf", "prefixItems")
                if not isinstance(schema[name], list) or not (schema[name] or may_be_empty):
                    raise SchemaError(at, name, "must be a list of one or more schemas")
                if schema[name]:
                    clean[keyword] = [read(s, name, index) for index, s in enumerate(schema[name])]
        for keyword in MAPS:
            if keyword in schema:
                clean[keyword] = {key: read(s, keyword, key) for key, s in members(keyword).items()}
        if "patternProperties" in clean:
            with pattern_errors(at, "patternProperties"):
                rules = [(parse(text), s) for text, s in clean["patternProperties"].items()]
                clean["patternProperties"] = {}
                for pattern, rule in rules:
                    self._add(clean["patternProperties"], pattern, rule, at)
        for keyword in ("dependentRequired", "dependencies"):
            for key, needed in members(keyword).items():
                if keyword == "dependencies" and not isinstance(needed, list):
                    rule = read(needed, keyword, key)
                else:
                    names = self._assertions.names(needed, at, keyword)
                    rule = self._share({"required": names}, at, keyword)
                self._add(clean.setdefault("dependentSchemas", {}), key, rule, at)
        return clean

    def _add(self, rules: dict[Any, Subschema], key: object, rule: Subschema, at: str) -> None:
        rules[key] = self._share({"allOf": [rules[key], rule]}, at) if key in rules else rule

    def _reference(self, keyword: str, reference: object, place: _Place) -> Subschema:
        try:
            target = self._references.follow(keyword, reference, place.resolver, place.at)
        except DanglingReferenceError as error:
            if place.is_test:
                raise
            # No value is known to fit it, so none is written there.
            self._document.dangling.append(error)
            return self._document.place({"enum": []}, place.at, keyword)
        key = id(target.schema), target.scope, place.is_test
        if key not in self._names:
            self._names[key] = len(self._queue)
            inner = _Place(target.pointer, target.resolver, 0, place.is_test)
            self._queue.append((target.schema, inner))
        part = {"$ref": f"#/$defs/{self._names[key]}"}
        return self._share(part, place.at, None if keyword == "$ref" else keyword)

    def _height(self, schema: Subschema, depth: int) -> int:
        """How many subschemas apply to one value in a row. A loop would never end."""
        if isinstance(schema, bool):
            return 0
        if id(schema) not in self._heights and depth <= 2 * MAX_DEPTH:
            inner = self._document.in_place(schema)
            self._heights[id(schema)] = 3 * MAX_DEPTH  # for a loop to find
            below = max((self._height(one, depth + 1) for one in inner), default=0)
            self._heights[id(schema)] = below + 1
        height = self._heights.get(id(schema), 3 * MAX_DEPTH)
        if height > 2 * MAX_DEPTH and ("$ref" in schema or not depth):
            reason = "leads back to itself, or too far, without describing a value"
            raise self._document.error(schema, "$ref", reason)
        return height


def subschemas(root: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Of a schema as its user wrote it, each with its pointer, also those that nothing uses."""
    queue = [("", root)]
    for pointer, schema in queue:  # grows
        if not isinstance(schema, dict):
            continue
        yield pointer, schema
        for keyword, value in schema.items():
            if keyword in (*LISTS, "items") and isinstance(value, list):
                queue += [(child(pointer, keyword, n), one) for n, one in enumerate(value)]
            elif keyword in (*MAPS, "$defs", "definitions") and isinstance(value, dict):
                queue += [(child(pointer, keyword, name), one) for name, one in value.items()]
            elif keyword in SINGLES:
                queue.append((child(pointer, keyword), value))
