"""The dates and times that a text can be read as."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from datetime import date
from typing import NamedTuple

_MONTHS = [
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
]
_WEEKDAY = r"\b(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b"
_FILLER = re.compile(rf"{_WEEKDAY}|\b(?:at|on|of|the)\b|(?<=\d)(?:st|nd|rd|th)\b|(?<=\d)t(?=\d)")
_RANGE = re.compile(r"(?<![t:\d])\d\d?:\d\d\s*(?:[ap]m)?\s*-\s*\d")  # 9:00-10:00 has no offset
_CLOCK = re.compile(
    r"(?P<half>上午|早上|凌晨|中午|下午|晚上)?\s*(?<![\d:])(?P<hour>\d{1,2})"
    r"(?:[:点时](?P<minute>\d\d|半)分?(?::(?P<second>\d\d(?:\.\d+)?))?|[点时]|(?=\s*[ap]\.?m\b))"
    r"\s*(?P<meridiem>[ap])?(?(meridiem)\.?m\.?)"
    r"\s*(?P<utc>z|utc|gmt)?(?:(?P<offset>[+-]\d\d?):?(?P<offset_minutes>\d\d)?)?\s*\Z"
)


class Clock(NamedTuple):
    hour: int
    minute: int
    second: str | None
    offset: str | None

    @property
    def is_midnight(self) -> bool:
        return not (self.hour or self.minute or float(self.second or 0))


class Moment(NamedTuple):
    days: frozenset[date]  # more than one for 03.11.2026
    clock: Clock | None

    def spellings(self) -> list[str]:
        """Those that hold all of it and no more, the standard one first."""
        if len(self.days) > 1:
            return []
        days = [
            f"{day.year:04}{gap}{day:%m}{gap}{day:%d}"
            for day in self.days
            for gap in ("-", "/", "")
        ]
        if (clock := self.clock) is None:
            return days
        minutes = f"{clock.hour:02}:{clock.minute:02}"
        times = [
            f"{minutes}:{clock.second or '00'}",
            *([] if float(clock.second or 0) else [minutes]),
        ]
        offsets = ["Z", "+00:00"] if clock.offset == "+00:00" else [clock.offset or ""]
        times = [time + offset for time in times for offset in offsets]
        if not days:
            return times
        whole = [f"{day}{gap}{time}" for day in days for gap in "T " for time in times]
        return whole + (days if clock.is_midnight else [])


def half_width(text: str) -> str:
    """Full-width forms as ASCII. Unicode's whole normal form would make 106 of 10⁶."""
    return re.sub(
        "[\uff01-\uff5e\u3000]", lambda wide: unicodedata.normalize("NFKC", wide[0]), text
    )


def read_moment(text: str) -> Moment | None:
    """None unless all of `text` is a date that exists, a time, or both."""
    text = half_width(text).lower()
    if _RANGE.search(text):
        return None
    text = _FILLER.sub(" ", text)
    clock = None
    if match := _CLOCK.search(text):
        if (clock := _clock(match)) is None:
            return None
        text = text[: match.start()]
    if not text.strip(" ,"):
        return Moment(frozenset(), clock) if clock else None
    days = _days(text)
    return Moment(days, clock) if days else None


def _clock(match: re.Match[str]) -> Clock | None:
    hour, minute = int(match["hour"]), 30 if match["minute"] == "半" else int(match["minute"] or 0)
    if match["meridiem"] and not 1 <= hour <= 12:
        return None
    if hour % 12 < 5 and match["half"] == "晚上":
        return None  # of which day?
    if match["meridiem"] == "a" or match["half"] == "凌晨":
        hour %= 12
    elif (hour < 12 and (match["meridiem"] == "p" or match["half"] in ("下午", "晚上"))) or (
        hour < 3 and match["half"] == "中午"
    ):
        hour += 12
    offset = "+00:00" if match["utc"] else None
    if hours := match["offset"]:
        offset = f"{hours[0]}{int(hours[1:]):02}:{match['offset_minutes'] or '00'}"
    return Clock(hour, minute, match["second"], offset) if hour < 24 and minute < 60 else None


def _days(text: str) -> frozenset[date]:
    parts = re.findall(r"[a-z]+|[0-9]+|[^\s,./年月日号-]", text)
    if len(parts) == 1 and re.fullmatch(r"(?:19|20)[0-9]{6}", parts[0]):
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    years = [part for part in parts if re.fullmatch("[0-9]{4}", part)]
    if len(parts) != 3 or len(years) != 1 or parts[1] in years:
        return frozenset()
    first, second = (part for part in parts if part not in years)
    is_year_first = parts[0] in years and first.isdigit() and second.isdigit()
    found = set()
    for month, day in [(first, second), *([] if is_year_first else [(second, first)])]:
        named = [
            n for n, name in enumerate(_MONTHS, 1) if len(month) > 2 and name.startswith(month)
        ]
        with suppress(ValueError, OverflowError):
            found.add(date(int(years[0]), named[0] if named else int(month), int(day)))
    return frozenset(found)
