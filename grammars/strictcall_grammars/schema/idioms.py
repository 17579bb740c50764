"""What generators write in place of JSON Schema, where it has one plain meaning."""

from __future__ import annotations

import re
from typing import Any

from strictcall_grammars.schema.document import Part

_WIDTH = "(?:8|16|32|64|128|size)"
# By the names that programming languages give them, in lower case.
_TYPE_NAMES: dict[str, Part] = {
    "str|string|char|character": {"type": "string"},
    rf"int{_WIDTH}?|i{_WIDTH}|integer|long|short|bigint|biginteger": {"type": "integer"},
    rf"uint{_WIDTH}?|u{_WIDTH}|ulong|ushort": {"type": "integer", "minimum": 0},
    rf"float{_WIDTH}?|f{_WIDTH}|number|double|decimal|bigdecimal": {"type": "number"},
    "bool|boolean": {"type": "boolean"},
    "object|dict|dictionary|map|hashmap|mapping|record": {"type": "object"},
    "array|list|arraylist|sequence|vec|tuple": {"type": "array"},
    "set|frozenset|hashset": {"type": "array", "uniqueItems": True},
    "null|none|nonetype|nil": {"type": "null"},
    r"any|interface\{\}|type_unspecified": {},
}
_GENERIC = re.compile(r"(\w+)\s*[\[<](.+)[\]>]", re.DOTALL)
_LONGEST_TYPE = 200
# PHP and Lua have one value for the empty list and the empty map.
_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependentRequired", "dependencies")


def standard_keywords(schema: Part) -> Part:
    """One subschema's own keywords as the specification spells them. Whatever has no plain meaning
    stays, for the reader to refuse."""
    # Serialisers write null for a keyword that is not set.
    given = {k: v for k, v in schema.items() if v is not None or k == "const"}
    given |= {keyword: {} for keyword in _MAPS if given.get(keyword) == []}
    if isinstance(given.get("required"), bool) or given.get("required") == {}:
        del given["required"]  # a flag is for the object that has this property
    properties, required = given.get("properties"), given.get("required", [])
    if isinstance(properties, dict) and isinstance(required, list):
        flagged = [key for key, member in properties.items() if _is_flagged(member)]
        given |= {"required": required + flagged} if flagged else {}
    if "type" in given and (typed := _of_types(given["type"])) is not None:
        del given["type"]
        given = _with(given, typed)
    return _from_draft_3(given)


def _is_flagged(member: object) -> bool:
    return isinstance(member, dict) and member.get("required") is True


def _with(given: Part, more: Part) -> Part:
    """Both hold. A keyword that they share moves into `allOf`, unless that is malformed."""
    shared = {keyword: more[keyword] for keyword in more if keyword in given}
    if shared and isinstance(others := given.get("allOf", []), list):
        return more | given | {"allOf": [*others, shared]}
    return more | given


def _from_draft_3(given: Part) -> Part:
    if "divisibleBy" in given:
        given = _with(given, {"multipleOf": given["divisibleBy"]})
    if "disallow" in given:
        given = _with(given, {"not": {"type": given["disallow"]}})
    if "extends" in given:
        bases = given["extends"] if isinstance(given["extends"], list) else [given["extends"]]
        given = _with(given, {"allOf": [{"$ref": b} if isinstance(b, str) else b for b in bases]})
    return given


def _of_types(names: object) -> Part | None:
    """The schema of any one of some types. None if one of them is unknown."""
    options: list[Part] = []
    for name in names if isinstance(names, list) else [names]:
        if isinstance(name, dict) and name and isinstance(names, list):  # in draft 3, a schema
            options.append(name)
        elif name is None:  # YAML's reading of [string, null]
            options.append({"type": "null"})
        elif isinstance(name, str) and (option := _of_type(name.strip().lower())) is not None:
            options.append(option)
        else:
            return None
    if len(options) < 2:
        return options[0] if options else None
    if all(option.keys() == {"type"} and isinstance(option["type"], str) for option in options):
        return {"type": [option["type"] for option in options]}
    return {"anyOf": options}


def _of_type(text: str) -> Part | None:
    """Such as `int`, `str | None`, `string[]`, `Optional[int]` or `Map<String, Long>`."""
    if len(text) > _LONGEST_TYPE:
        return None
    text = text.removeprefix("typing.").removesuffix(", optional")
    if len(union := _split(text, "|")) > 1:
        return _of_types(union)
    if text.startswith("[]") or text.endswith("[]"):
        return _of_generic("list", [text[2:] if text.startswith("[]") else text[:-2]])
    if generic := _GENERIC.fullmatch(text):
        return _of_generic(generic[1], _split(generic[2], ","))
    return next((dict(s) for names, s in _TYPE_NAMES.items() if re.fullmatch(names, text)), None)


def _of_generic(name: str, arguments: list[str]) -> Part | None:
    if name in ("union", "optional", "option"):
        return _of_types(arguments + ["null"] * (name != "union"))
    is_fixed = name == "tuple" and arguments[-1] != "..."
    outer = _of_type(name)
    inner: list[Any] = [_of_type(argument) for argument in arguments if argument != "..."]
    if not outer or None in inner:
        return None
    if is_fixed:
        return outer | {"prefixItems": inner, "minItems": len(inner), "maxItems": len(inner)}
    if outer["type"] == "array" and len(inner) == 1:
        return outer | {"items": inner[0]}
    if outer["type"] == "object" and inner[:-1] == [{"type": "string"}]:
        return outer | {"additionalProperties": inner[1]}
    return None


def _split(text: str, separator: str) -> list[str]:
    """Outside brackets."""
    pieces, depth = [""], 0
    for character in text:
        depth += (character in "[<") - (character in "]>")
        if character == separator and not depth:
            pieces.append("")
        else:
            pieces[-1] += character
    return [piece.strip() for piece in pieces]
