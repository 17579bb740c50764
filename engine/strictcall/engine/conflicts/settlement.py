"""A reply's calls over several turns: valid ones stay, and revisions replace the faulty."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from strictcall.conversation import Conflict, ConflictOutcome
from strictcall.engine.conflicts import wording
from strictcall.engine.conflicts.diagnosis import Diagnosis, dropped
from strictcall.events import TextDelta
from strictcall_grammars.instances import plain, value_by_pointer


@dataclass(eq=False)
class _Place:
    call: Diagnosis | None  # None once the model has given it up
    earlier: list[Diagnosis] = field(default_factory=list)  # faulty ones, the first first
    outcome: ConflictOutcome = "corrected"

    @property
    def is_abandoned(self) -> bool:
        """Whether the model has given up a call to a tool that exists."""
        first = next(iter(self.earlier), None)
        if first is None or not first.name or first.faults[0].keyword == wording.NAME:
            return False
        return self.call is None or self.call.name != first.name

    @property
    def faults(self) -> list[Conflict]:
        """Those that a model repeats are listed once."""
        faults = (fault for call in self.earlier for fault in call.faults)
        return list(
            {(fault.tool, fault.pointer, fault.message): fault for fault in faults}.values()
        )


class Settlement:
    """`parts` are the first turn's calls and the text among them. `sent` have left already."""

    def __init__(self, parts: Sequence[Diagnosis | TextDelta], sent: Sequence[Diagnosis]) -> None:
        self._parts = [_Place(part) if isinstance(part, Diagnosis) else part for part in parts]
        self._sent = sent
        self.first_calls = [part for part in parts if isinstance(part, Diagnosis)]
        self._origins = self.faulty

    @property
    def _places(self) -> list[_Place]:
        return [part for part in self._parts if isinstance(part, _Place)]

    @property
    def faulty(self) -> list[Diagnosis]:
        return [place.call for place in self._places if place.call and place.call.faults]

    def origins(self, name: str | None) -> list[Diagnosis]:
        """The faulty calls to one tool, from the first turn that had any."""
        return [call for call in self._origins if call.name == name]

    def without_repeats(self, calls: Sequence[Diagnosis]) -> list[Diagnosis]:
        """A model may make a valid call again, though it was told that it stands."""
        valid = (one.call for one in self._places if one.call and not one.call.faults)
        standing, new = Counter(map(_identity, [*self._sent, *valid])), []
        for call in calls:
            standing[identity := _identity(call)] -= 1
            new += [call] if standing[identity] < 0 else []
        return new

    def revise(self, calls: Sequence[Diagnosis]) -> None:
        """Each takes the place of a faulty call to its tool, or of any other, or follows those."""
        open_places = [place for place in self._places if place.call and place.call.faults]
        end = self._parts.index(open_places[-1]) + 1
        left = list(calls)
        for place in open_places:
            assert place.call
            place.earlier.append(place.call)
            place.call = None
        if len(open_places) > 1:
            for place in open_places:
                place.call = next((c for c in left if c.name == place.earlier[-1].name), None)
                left = [call for call in left if call is not place.call]
        for place in open_places:
            place.call = place.call or (left.pop(0) if left else None)
        self._parts[end:end] = map(_Place, left)
        known = {call.name for call in self._origins}
        self._origins = [*self._origins, *(c for c in self.faulty if c.name not in known)]

    def bend(self, calls: Sequence[Diagnosis | None]) -> None:
        """`calls` are the first turn's again, under the full mask. Faulty places take them."""
        again: dict[object, Diagnosis | None] = dict(zip(self.first_calls, calls, strict=False))
        places = [place for place in self._places if place.call and place.call.faults]
        bent = [again.get(place.earlier[0] if place.earlier else place.call) for place in places]
        if any(call and not call.faults for call in bent):
            for place, call in zip(places, bent, strict=True):
                place.earlier = [*place.earlier, *filter(None, [place.call])][:1]
                place.call, place.outcome = None if not call or call.faults else call, "nearest"

    def delivered(self) -> tuple[list[Diagnosis | TextDelta], list[Conflict]]:
        """Each call has its whole report. The other conflicts are of calls that were given up."""
        parts: list[Diagnosis | TextDelta] = []
        given_up: list[Conflict] = []
        is_after_a_gap = False
        for part in self._parts:
            if isinstance(part, TextDelta):
                parts.append(part)
                continue
            if part.call is None:
                given_up += [replace(fault, outcome="dropped") for fault in part.faults]
            elif part.earlier:
                parts.append(replace(part.call, conflicts=[*_settled(part), *part.call.conflicts]))
            elif is_after_a_gap and part.call in self.first_calls:
                wanted, name = plain(part.call.value), part.call.name
                given_up.append(dropped(wording.ORDER, wanted, wording.AFTER_A_GAP, name))
            else:
                parts.append(part.call)
            is_after_a_gap |= part.is_abandoned
        return parts, given_up

    def declined(self) -> list[Diagnosis]:
        """The calls that the model first wrote, each with the faults of its revisions too."""
        calls = []
        for place in self._places:
            tried = _Place(None, [*place.earlier, *filter(None, [place.call])])
            first = tried.earlier[0]
            calls.append(replace(first, conflicts=tried.faults or first.conflicts))
        return calls


def _settled(place: _Place) -> Iterable[Conflict]:
    assert place.call
    name, value = place.call.name, place.call.value
    for fault in place.faults:
        new = plain(value_by_pointer(value, fault.pointer)) if fault.tool == name else None
        yield replace(
            fault, outcome=place.outcome, delivered=name if fault.keyword == wording.NAME else new
        )


def _identity(call: Diagnosis) -> tuple[str | None, str]:
    is_json = call.name is not None and not call.faults
    return call.name, json.dumps(plain(call.value), sort_keys=True) if is_json else call.text
