"""Finds the flag that a spelling means: one of ours, of vLLM's server, or of its engine."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

from strictcall.cli.serve.vllm_server import RENAMED, SHORT, UNUSED
from strictcall.errors import StartupError

if TYPE_CHECKING:
    from strictcall.backends.vllm.flags import EngineFlags

Takes = Literal["nothing", "one", "one or none", "several"]
_TAKES: dict[int | str | None, Takes] = {0: "nothing", None: "one", "?": "one or none"}


class UsageError(StartupError):
    """The command line can't be read."""


@dataclass(frozen=True)
class Flag:
    name: str  # with dashes
    owner: Literal["strictcall", "vllm's server", "engine"]
    takes: Takes
    is_negated: bool = False

    @property
    def python_name(self) -> str:
        return self.name.replace("-", "_")


Options = dict[Flag, Any]  # a value is a text, a list of them, or JSON from a file


def _own(parameter: Any) -> Flag:
    is_switch = getattr(parameter, "is_flag", False)
    takes: Takes = "nothing" if is_switch else "several" if parameter.multiple else "one"
    return Flag(parameter.name.replace("_", "-"), "strictcall", takes)


def _with_negatives(flags: dict[str, Flag]) -> dict[str, Flag]:
    switches = {name: flag for name, flag in flags.items() if flag.takes == "nothing"}
    return {f"no-{name}": replace(one, is_negated=True) for name, one in switches.items()} | flags


class Flags:
    """vLLM is imported only for a spelling that is not ours or in the tables."""

    def __init__(self, parameters: Iterable[Any]) -> None:
        known = {flag.name: flag for flag in map(_own, parameters)}
        for name, row in UNUSED.items():
            takes: Takes = "nothing" if name in row.switches.split() else "one"
            known[name] = Flag(name, "vllm's server", takes)
        aliases = RENAMED | SHORT | {"tp": "tensor-parallel-size"}
        self._known = _with_negatives(known | {one: known[to] for one, to in aliases.items()})

    def __getitem__(self, name: str) -> Flag:
        return self._known[name]

    @cached_property
    def engine(self) -> EngineFlags:
        from strictcall.backends.vllm.flags import EngineFlags

        return EngineFlags()

    @cached_property
    def _all(self) -> dict[str, Flag]:
        if not find_spec("vllm"):
            return self._known
        flags: dict[str, Flag] = {}
        for name, action in self.engine.actions.items():
            flag = Flag(name.replace("_", "-"), "engine", _TAKES.get(action.nargs, "several"))
            spellings = [one for one in action.option_strings if not one.startswith("--no-")]
            flags |= {one.lstrip("-"): self._known.get(flag.name, flag) for one in spellings}
        for name in self.engine.without_flag:
            flag = Flag(name.replace("_", "-"), "engine", "one")
            flags[flag.name] = flag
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
