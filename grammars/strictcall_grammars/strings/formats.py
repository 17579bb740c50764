"""String formats as patterns, written from their RFCs' grammars.

Validators disagree at the edges, as on leap seconds. So a format has a narrow pattern, whose
strings all of them accept, and a wide one, outside which all of them reject, for use under `not`.
"""

from __future__ import annotations

from typing import NamedTuple


class StringFormat(NamedTuple):
    narrow: str
    wide: str
    max_length: int | None = None
    is_regular: bool = True  # if not, even the narrow pattern admits too much


def _format(narrow: str, wide: str | None = None, max_length: int | None = None) -> StringFormat:
    return StringFormat(f"^(?:{narrow})$", f"^(?:{wide or narrow})\n?$", max_length)


_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
_DATE = rf"(?:(?!0000)\d{{4}}-(?:{_DAY})|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d+)?(?:[Zz]|[+-]{_CLOCK})"
_WIDE_DATE = rf"(?:{_DATE}|0000-\d\d-\d\d)"
_WIDE_TIME = _TIME.replace(r":[0-5]\d(", r":[0-6]\d(")

_N = r"\d{1,9}"
_HOURS = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DURATION = f"P(?:(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)(?:{_HOURS})?|{_HOURS}|{_N}W)"

# Hyphens in the third and fourth place mark Punycode, whose validity is not regular.
_LABEL = "(?![^.]{2}--)[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_HOST = rf"{_LABEL}(?:\.{_LABEL})*"
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"

_HEX = "[0-9A-Fa-f]"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"


def _ipv6() -> str:
    word = f"{_HEX}{{1,4}}"
    last_two = f"(?:{word}:{word}|{_IPV4})"
    tails = [*(f"(?:{word}:){{{n}}}{last_two}" for n in range(5, -1, -1)), word, ""]
    heads = ["", *(f"(?:(?:{word}:){{0,{n}}}{word})?" for n in range(7))]
    shortened = (f"{head}::{tail}" for head, tail in zip(heads, tails, strict=True))
    return f"(?:(?:{word}:){{6}}{last_two}|{'|'.join(shortened)})"


def _uri(letters: str, may_be_relative: bool) -> str:
    def one_of(more: str) -> str:
        return f"(?:[A-Za-z0-9._~!$&'()*+,;={letters}{more}-]|%{_HEX}{_HEX})"

    host = rf"(?:\[(?:{_ipv6()}|v{_HEX}+\.[A-Za-z0-9._~!$&'()*+,;=:-]+)\]|{one_of('')}*)"
    rooted = f"(?:/{one_of(':@/')}*)?"
    network = rf"//(?:{one_of(':')}*@)?{host}(?::\d*)?{rooted}"
    start = "[A-Za-z][A-Za-z0-9+.-]*:"
    local = f"{start}(?!//){one_of(':@/')}*"
    if may_be_relative:
        start, local = f"(?:{start})?", f"{local}|(?!//){one_of('@')}*{rooted}"
    return rf"(?:{start}{network}|{local})(?:\?{one_of(':@/?')}*)?(?:#{one_of(':@/?')}*)?"


_WORLD = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef"
_POINTER = "(?:/(?:[^/~]|~[01])*)*"
_VARIABLE = r"\w+(?:\.\w+)*(?::[1-9]\d{0,2}|\*)?"
_TEMPLATE = (
    rf"(?:[!#$&(-;=?-\[\]_a-z~]|%{_HEX}{_HEX}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
)

FORMATS = {
    "date": _format(_DATE, _WIDE_DATE),
    "time": _format(_TIME, _WIDE_TIME),
    "date-time": _format(f"{_DATE}[Tt]{_TIME}", f"{_WIDE_DATE}[Tt]{_WIDE_TIME}"),
    "duration": _format(_DURATION, "[+-]?P[^]*"),
    "email": _format(rf"(?=[^@]{{1,64}}@){_ATOM}(?:\.{_ATOM})*@{_HOST}", "[^]*@[^]*", 254),
    "hostname": _format(_HOST, r"[A-Za-z0-9.\x80-\u{10ffff}-]+", 253),
    "ipv4": _format(_IPV4),
    "ipv6": _format(_ipv6()),
    "uri": _format(_uri("", False)),
    "uri-reference": _format(_uri("", True)),
    "iri": _format(_uri(_WORLD, False), "[A-Za-z][A-Za-z0-9+.-]*:[^ ]*"),
    "iri-reference": _format(_uri(_WORLD, True), "[^ ]*"),
    "uri-template": _format(_TEMPLATE, "[^]*"),
    "uuid": _format(f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"),
    "json-pointer": _format(_POINTER),
    "relative-json-pointer": _format(rf"(?:0|[1-9]\d?)(?:#|{_POINTER})", r"\d[^]*"),
    "regex": StringFormat("", "", is_regular=False),
    "idn-email": StringFormat(r"^[^\0- @]+@[^\0- @]+$", "", is_regular=False),
    "idn-hostname": StringFormat(r"^[A-Za-z0-9.\xa1-\u{10ffff}-]+$", "", 253, is_regular=False),
}
