"""Fields of one protocol in another's request. To ignore one would lose a rule or an order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from strictcall.conversation import SCHEMA_KEYS, Json, schema_of, stray_schema
from strictcall.errors import RequestError

Setting: TypeAlias = Literal["format", "system", "history", "tools", "choice", "stop", "limit"]

# In lower case and without underscores, so that every spelling of a name is found.
_NAMES: dict[Setting, tuple[str, ...]] = {
    "format": (
        *("responseformat", "responseschema", "responsejsonschema", "responsemimetype", "text"),
        *("outputconfig", "outputformat", "structuredoutputs", "jsonschema", "grammar", "format"),
        *("guidedjson", "guidedregex", "guidedchoice", "guidedgrammar", "guideddecoding", "schema"),
    ),
    "system": ("system", "systemprompt", "systeminstruction", "instructions"),
    "history": ("messages", "contents", "input", "prompt", "history"),
    "tools": ("tools", "functions", "functiondeclarations"),
    "choice": (
        *("toolchoice", "toolconfig", "functioncall", "functioncallingconfig"),
        *("allowedtools", "allowedfunctionnames"),
    ),
    "stop": ("stop", "stopsequences"),
    "limit": ("maxtokens", "maxcompletiontokens", "maxoutputtokens"),
}
_SETTINGS = {name: setting for setting, names in _NAMES.items() for name in names}
_BUNDLES = ("config", "generationconfig", "samplingparams")  # which may hold any of those
_CALLS = ("toolcalls", "functioncall")
_NOT_OF_A_MESSAGE = (*_NAMES["tools"], "toolchoice", "responseformat")
# What SDKs keep on a message beside its contents.
_LABELS = ("id", "type", "index", "name", "phase", "annotations", "parsed", "cache_control")
_RULES = ("regex", "pattern", "grammar", "ebnf", "definition", "choice", "choices", "enum")


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def refuse_on_message(unknown: Iterable[str], at: str, place: str) -> None:
    """Of the message at `at`, whose own protocol has calls in `place`."""
    for name in unknown:
        if (plain := _plain(name)) in (*_CALLS, *_NOT_OF_A_MESSAGE):
            advice = f"the calls as {place}" if plain in _CALLS else "it beside the messages"
            raise RequestError(f"'{at}.{name}' has no meaning here. Give {advice}.", f"{at}.{name}")


def unread_on_message(unknown: Iterable[str], field: str) -> list[str]:
    """For the header. Such a key may hold reasoning, which the model then does not get back."""
    return [f"{field}.{name}" for name in unknown if name not in _LABELS]


def refuse_text_rules(answer_format: Mapping[str, Any], at: str) -> None:
    """Of the members of a format that its protocol does not read."""
    if name := next((name for name in _RULES if answer_format.get(name)), None):
        reason = f"'{at}.{name}' has no meaning here. Give the rule in 'structured_outputs'."
        raise RequestError(reason, f"{at}.{name}")


def function_fields(wrapper: Json) -> Json:
    """Those under Chat's `function`, with a schema that was put beside it."""
    inner: Json = wrapper["function"]
    beside = {key: wrapper[key] for key in SCHEMA_KEYS if key in wrapper}
    return inner | beside if schema_of(inner) is None else inner


def tool_schema(definition: Mapping[str, Any], at: str) -> Any:
    """None only for a function that was meant to have no parameters."""
    if (schema := schema_of(definition)) is None and (fault := stray_schema(definition)):
        name = str(definition.get("name"))[:200]
        raise RequestError(f"invalid tool {name!r}: {fault}. Give it as 'parameters'.", at)
    return schema


def refuse_misplaced(unknown: Iterable[str], places: Mapping[Setting, str]) -> None:
    """`places` says where the request's own protocol has each setting."""
    for name in unknown:
        if (plain := _plain(name)) in _SETTINGS:
            reason = f"'{name}' has no meaning here. Give it in {places[_SETTINGS[plain]]}."
            raise RequestError(reason, name)
        if plain in _BUNDLES:
            reason = f"'{name}' has no meaning here. Give each of its settings in its own field."
            raise RequestError(reason, name)
