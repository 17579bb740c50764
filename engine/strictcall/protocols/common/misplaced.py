"""Fields of one protocol in another's request. To ignore one would lose a rule or an order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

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


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def refuse_foreign_calls(unknown: Iterable[str], at: str, place: str) -> None:
    """Of the message at `at`, whose own protocol has calls in `place`."""
    if name := next((name for name in unknown if _plain(name) in _CALLS), None):
        reason = f"'{at}.{name}' has no meaning here. Give the calls as {place}."
        raise RequestError(reason, f"{at}.{name}")


def refuse_misplaced(unknown: Iterable[str], places: Mapping[Setting, str]) -> None:
    """`places` says where the request's own protocol has each setting."""
    for name in unknown:
        if (plain := _plain(name)) in _SETTINGS:
            reason = f"'{name}' has no meaning here. Give it in {places[_SETTINGS[plain]]}."
            raise RequestError(reason, name)
        if plain in _BUNDLES:
            reason = f"'{name}' has no meaning here. Give each of its settings in its own field."
            raise RequestError(reason, name)
