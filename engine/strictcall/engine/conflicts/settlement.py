"""A reply's calls over several turns: valid ones stay, and revisions replace the faulty."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from strictcall.conversation import Conflict, ConflictOutcome
from strictcall.engine.conflicts import wording
from strictcall.engine.conflicts.diagnosis import Diagnosis
from strictcall.engine.conflicts.values import plain, value_by_pointer
from strictcall.events import TextDelta


@dataclass(eq=False)
class _Place:
    call: Diagnosis | None  # None once the model has given it up
    earlier: list[Diagnosis] = field(default_factory=list)  # faulty ones, the first first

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
        self._outcome: ConflictOutcome = "corrected"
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

    def bend(self, calls: Sequence[Diagnosis]) -> None:
        """`calls` are the first turn's again, under the full mask. Valid ones stay as they were."""
        pairs = zip(self.first_calls, calls, strict=False)
        bent = {first: again for first, again in pairs if first.faults and not again.faults}
        if bent:
            self._outcome = "nearest"
            self._parts = [
                _Place(bent.get(call), [call]) if call.faults else _Place(call)
                for call in self.first_calls
            ]

    def delivered(self) -> tuple[list[Diagnosis | TextDelta], list[Conflict]]:
        """Each call has its whole report. The other conflicts are of calls that were given up."""
        parts: list[Diagnosis | TextDelta] = []
        given_up: list[Conflict] = []
        for part in self._parts:
            if isinstance(part, TextDelta):
                parts.append(part)
            elif part.call is None:
                given_up += [replace(fault, outcome="dropped") for fault in part.faults]
            elif part.earlier:
                conflicts = [*self._settled(part.faults, part.call), *part.call.conflicts]
                parts.append(replace(part.call, conflicts=conflicts))
            else:
                parts.append(part.call)
        return parts, given_up

    def _settled(self, faults: Iterable[Conflict], call: Diagnosis) -> Iterable[Conflict]:
        value = call.value
        for fault in faults:
            is_name = fault.keyword == wording.NAME
            new = call.name if is_name else plain(value_by_pointer(value, fault.pointer))
            yield replace(fault, outcome=self._outcome, delivered=new)

    def declined(self) -> list[Diagnosis]:
        """The calls that the model first wrote, each with the faults of its revisions too."""
        calls = []
        for place in self._places:
            tried = _Place(None, [*place.earlier, *filter(None, [place.call])])
            first = tried.earlier[0]
            calls.append(replace(first, conflicts=tried.faults or first.conflicts))
        return calls


def _identity(call: Diagnosis) -> tuple[str | None, str]:
    is_json = call.name is not None and not call.faults
    return call.name, json.dumps(plain(call.value), sort_keys=True) if is_json else call.text
