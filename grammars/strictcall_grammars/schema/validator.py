"""The last check on a finished value, by a library that shares nothing with the decoder.

It has no limit of time, so the patterns that could take it long, and grammars, are `TextRule`s
that it calls through keywords of ours.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import jsonschema_rs

from strictcall_grammars.schema import unevaluated
from strictcall_grammars.schema.bounds import LARGEST
from strictcall_grammars.schema.document import Document
from strictcall_grammars.schema.private_keywords import (
    FORMAT_RULE,
    PATTERN_RULE,
    STANDS_FOR,
    WRITTEN,
)
from strictcall_grammars.strings.matching import Backtracker, Deadline, PythonRegex, TextRule
from strictcall_grammars.strings.terms import Characters, Group, PatternError, sequence, spell

_REGEX_BYTES = 64 << 20
_SECONDS, _SECONDS_PER_CHARACTER = 1.0, 1e-4  # for all the text rules of one value
_KEY_RULE = re.compile(r"\^\$rule(\d+)")  # no spelled pattern starts so


class Standard(NamedTuple):
    """A JSON Schema that any validator reads, but for the rules that it names by their index."""

    schema: Any
    rules: Sequence[TextRule] = ()
    has_key_rules: bool = False


class UndecidedError(Exception):
    """A rule ran out of time, so the value can't be taken for valid."""

    def __init__(self, keyword: str, text: str) -> None:
        super().__init__(f"'{keyword}' could not be checked in time")
        self.keyword, self.text = keyword, text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key is repeated")
    return members


def _finite(text: str) -> Decimal:
    number = Decimal(text)
    if not number.is_finite() or number.copy_abs() > LARGEST:
        raise ValueError("a number overflows")
    return number


def standard_form(document: Document, backtracked: Collection[Group] | None) -> Standard:
    """The patterns that are `backtracked`, or all for None, become rules. Raises `SchemaError`."""
    rules: list[TextRule] = []
    indexes: dict[Group | None, int] = {}
    key_rules = set[Group]()
    has_unevaluated = any(key in part for part in document.parts for key in unevaluated.KEYWORDS)

    def is_rule(pattern: object) -> bool:
        return isinstance(pattern, Group) and (backtracked is None or pattern in backtracked)

    def index(part: Any, keyword: str, pattern: Group | None) -> int:
        if pattern not in indexes:
            indexes[pattern] = len(rules)
            try:
                rules.append(Backtracker.of(pattern) if pattern else PythonRegex())
            except PatternError as error:
                raise document.error(part, keyword, str(error)) from None
        return indexes[pattern]

    def plain(value: Any, owner: Any = None) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        if is_rule(value):  # among the keys of `patternProperties`
            key_rules.add(value)
            return f"^$rule{index(owner, 'patternProperties', value)}"
        if not isinstance(value, dict):
            return spell(value) if isinstance(value, Group) else value
        members = dict(value)
        if is_rule(value.get("pattern")):
            members[PATTERN_RULE] = index(value, "pattern", members.pop("pattern"))
        if value.get("format") == "regex":
            members[FORMAT_RULE] = index(value, "format", None)
        members = {plain(key, owner): plain(member, value) for key, member in members.items()}
        if has_unevaluated and isinstance(value.get(STANDS_FOR), str):
            return {"not": {"not": members}}  # which holds alike, and evaluates nothing
        written = document.written.get(id(value))
        return members | {WRITTEN: written} if written else members

    schema = {"$ref": "#/$defs/0", "$defs": plain(document.definitions)}
    return Standard(schema, rules, bool(key_rules))


class _Run:
    """One validation's time. The library takes any exception for a mismatch, which `not` would turn
    into a match, so a timeout is noted here."""

    def __init__(self, rules: Sequence[TextRule], characters: int) -> None:
        self._rules = rules
        self._deadline = Deadline(_SECONDS + characters * _SECONDS_PER_CHARACTER)
        self._verdicts: dict[tuple[int, str], bool] = {}
        self.undecided: UndecidedError | None = None

    def holds(self, keyword: str, index: int, text: str) -> bool:
        if (index, text) not in self._verdicts:
            try:
                self._verdicts[index, text] = self._rules[index].holds(text, self._deadline)
            except (TimeoutError, MemoryError):
                self.undecided = self.undecided or UndecidedError(keyword, text)
                return False
        return self._verdicts[index, text]


_run = ContextVar[_Run]("run")


class _RuleKeyword:
    def __init__(self, parent_schema: Any, value: int, schema_path: list[str | int]) -> None:
        self._keyword, self._index = str(schema_path[-1]).removeprefix("$"), value

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not _run.get().holds(self._keyword, self._index, instance):
            raise ValueError(self._keyword)


def _compiled(schema: Any) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(
        schema,
        validate_formats=True,
        offline=True,
        pattern_options=jsonschema_rs.FancyRegexOptions(size_limit=_REGEX_BYTES),
        keywords={PATTERN_RULE: _RuleKeyword, FORMAT_RULE: _RuleKeyword},
    )


class Validator:
    """Judges finished JSON against a schema's standard form. Threads may share it."""

    def __init__(self, standard: Standard) -> None:
        self._standard, self._validator = standard, _compiled(standard.schema)

    def errors(self, value: Any) -> tuple[list[jsonschema_rs.ValidationError], Any]:
        """With the schema that their paths lead through. Raises `UndecidedError`."""
        schema, rules, has_key_rules = self._standard
        if not rules:
            is_valid = self._validator.is_valid(value)  # which is quicker
            return [] if is_valid else list(self._validator.iter_errors(value)), schema
        texts = list(_texts(value))
        run, validator = _Run(rules, sum(len(text) for text, _ in texts)), self._validator
        if has_key_rules:
            schema = _with_keys(schema, {text for text, is_key in texts if is_key}, run)
            validator = _compiled(schema)
        token = _run.set(run)
        try:
            errors = list(validator.iter_errors(value))
        finally:
            _run.reset(token)
        if run.undecided:
            raise run.undecided
        return errors, schema

    def fault(self, text: str) -> str | None:
        """What is wrong with the JSON `text`, without quoting it, or None."""
        try:
            value = json.loads(
                text,
                object_pairs_hook=_object,
                parse_float=_finite,
                parse_int=lambda digits: int(_finite(digits)),
                parse_constant=_finite,
            )
            errors, _ = self.errors(value)
        except UndecidedError as error:
            return str(error)
        except (ValueError, RecursionError) as error:
            return f"it is not sound JSON: {error}"
        for path in (error.schema_path for error in errors):
            return f"it breaks '{str(path[-1]).removeprefix('$') if path else 'false'}'"
        return None


def _texts(value: Any) -> Iterator[tuple[str, bool]]:
    """Each string in `value`, and whether it is a key."""
    if isinstance(value, str):
        yield value, False
    elif isinstance(value, dict):
        yield from ((key, True) for key in value)
        yield from _texts(list(value.values()))
    elif isinstance(value, list):
        yield from (text for item in value for text in _texts(item))


def _with_keys(schema: Any, keys: Collection[str], run: _Run, keyword: str = "") -> Any:
    """No keyword of ours could stand for `patternProperties`, on which its siblings depend. So each
    rule there becomes a pattern for just those of a value's `keys` that it holds for."""
    if isinstance(schema, list):
        return [_with_keys(item, keys, run) for item in schema]
    if not isinstance(schema, dict):
        return schema
    members = {}
    for name, member in schema.items():
        if keyword == "patternProperties" and (rule := _KEY_RULE.fullmatch(name)):
            matching = filter(partial(run.holds, keyword, int(rule[1])), keys)
            options = (sequence(*(Characters(((ord(c), ord(c)),)) for c in k)) for k in matching)
            name = "|".join([name, *(f"^{spell(option)}$" for option in options)])
        members[name] = _with_keys(member, keys, run, name)
    return members
