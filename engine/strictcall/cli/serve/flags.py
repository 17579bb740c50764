"""Finds the flag that a spelling means: one of ours, of vLLM's server, or of its engine."""

from __future__ import annotations

from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from strictcall.cli.serve.declared import DECLARED, UsageError
from strictcall.cli.serve.vllm_server import SHORT, UNUSED
from strictcall.options import Takes

if TYPE_CHECKING:
    from strictcall.backends.vllm.flags import EngineFlags

Options = dict[str, Any]  # by a flag's name: a text, a list of them, or JSON from a file


@dataclass(frozen=True)
class Flag:
    name: str  # with dashes
    takes: Takes
    is_negated: bool = False


def _with_negatives(flags: dict[str, Flag]) -> dict[str, Flag]:
    switches = {name: flag for name, flag in flags.items() if flag.takes == "nothing"}
    return {f"no-{name}": replace(one, is_negated=True) for name, one in switches.items()} | flags


class Flags:
    """vLLM is imported only for a spelling that is not ours or its server's."""

    def __init__(self) -> None:
        known = {
            name: Flag(name, "nothing" if name in row.switches.split() else "one")
            for name, row in UNUSED.items()
        }
        known |= {short: known[name] for short, name in SHORT.items()}
        for name, one in DECLARED.items():
            known |= {spelling.lstrip("-"): Flag(name, one.takes) for spelling in one.spellings}
        self._known = _with_negatives(known)

    @cached_property
    def engine(self) -> EngineFlags:
        from strictcall.backends.vllm.flags import EngineFlags

        return EngineFlags()

    @cached_property
    def _all(self) -> dict[str, Flag]:
        engines = self.engine.spellings() if find_spec("vllm") else ()
        flags = {one: self._known.get(name, Flag(name, takes)) for one, name, takes in engines}
        return _with_negatives(flags) | self._known

    def find(self, written: str, unknown: str, may_be_cut: bool = True) -> Flag:
        """As in vLLM, the start of a name stands for it. `unknown` opens the error."""
        name = written.lstrip("-").replace("_", "-")
        if flag := self._known.get(name) or self._all.get(name):
            return flag
        longer = {flag for one, flag in self._all.items() if may_be_cut and one.startswith(name)}
        if len(longer) == 1:
            return longer.pop()
        starting = sorted(flag.name for flag in longer)[:4]
        close = starting or get_close_matches(name.lower(), self._all, 1, cutoff=0.7)
        hint = f" Is {' or '.join(map(repr, close))} meant?" if close else ""
        absent = (
            "" if find_spec("vllm") else " The engine's flags need vLLM, which is not installed."
        )
        raise UsageError(f"{unknown}.{hint}{absent}")
