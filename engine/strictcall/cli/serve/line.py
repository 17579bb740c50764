"""Splits a command line into options, which are then read as those of a file are.

vLLM's parser can't do the splitting, since our own options take its spellings where it is absent.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from strictcall.cli.serve.declared import UsageError
from strictcall.cli.serve.flags import Flag, Flags, Options
from strictcall.config import parse_pairs
from strictcall.options import values

_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*(=.*)?", re.DOTALL)
_OPTIMIZATION = re.compile(r"^-O(?:=?(?=\d)|$)")


def put(options: Options, flag: Flag, value: Any) -> None:
    """A later value replaces an earlier one. `--no-x` is `--x=false`."""
    if flag.takes == "nothing" and value is not None:
        try:
            value = values.truth(value) != flag.is_negated
        except ValueError as error:
            raise UsageError(f"'{flag.name}': {error}") from None
    options[flag.name] = value


def put_engine_args(options: Options, pairs: Iterable[str], flags: Flags) -> None:
    """`--engine-arg NAME=VALUE` means `--NAME VALUE`."""
    for pair in pairs:
        ((name, value),) = parse_pairs([pair]).items()
        if type(value) in (int, float):
            value = pair.partition("=")[2]  # a revision may look like a number
        unknown = f"the engine argument '{name}' is unknown to vLLM"
        flag = flags.find(name, unknown, may_be_cut=False)
        if flag.name in ("config", "engine-arg"):
            raise UsageError(unknown)
        put(options, flag, value)


def _with_member(given: Any, path: Sequence[str], text: str) -> dict[str, Any]:
    """`--flag.a.b 1` is `--flag '{"a": {"b": 1}}'`, and `--flag.a+ x,y` adds to a list."""
    given = values.json_object(given) if isinstance(given, str) else given
    whole: dict[str, Any] = given if isinstance(given, dict) else {}
    key, *rest = path
    if rest:
        return whole | {key: _with_member(whole.get(key), rest, text)}
    if key.endswith("+"):
        earlier = whole.get(key[:-1])
        return whole | {
            key[:-1]: [*(earlier if isinstance(earlier, list) else ()), *text.split(",")]
        }
    return whole | {key: values.json_or_text(text)}


class Line:
    """The options of a command line, and its model if that stands apart from them."""

    def __init__(self, words: Sequence[str], flags: Flags) -> None:
        self.options: Options = {}
        self._flags, self._words = flags, deque(words)
        self._further: list[tuple[str, str]] = []  # each value of a flag after its first
        models: list[str] = []
        while self._words:
            if (word := self._words.popleft()) == "--":
                models += self._words
                break
            if _FLAG.fullmatch(word):
                self._read(word)
            elif word.strip():  # a line that was continued with "\ " leaves a blank word
                models.append(word)
        if len(models) > 1:
            advice = "Quote a value that has spaces, and give none to a switch."
            raise UsageError(
                f"{len(models)} words belong to no flag, and one is the model. {advice}"
            )
        if models:
            self.options["model"] = models[0]

    def find_model_among_values(self) -> None:
        """In `--api-key KEY MODEL`, the second word must not become a key."""
        if "model" in self.options or not self._further:
            return
        if len(self._further) > 1:
            raise UsageError("give the model first, since a flag here has several values")
        ((name, model),) = self._further
        self.options[name].remove(model)
        self.options["model"] = model

    def _read(self, word: str) -> None:
        if _OPTIMIZATION.match(word):
            word = _OPTIMIZATION.sub("--optimization-level=", word).removesuffix("=")
        spelling, has_value, text = word.partition("=")
        written, *path = spelling.split(".")
        flag = self._flags.find(written, f"'{written}' is not a flag of strictcall or vLLM")
        if path and flag.takes != "one":
            raise UsageError(f"'{written}' takes no JSON object, so '{spelling}' has no meaning")
        if has_value:
            texts = [text]
        elif not (texts := self._values(flag)) and flag.takes in ("one", "several"):
            raise UsageError(f"'{spelling}' needs a value")
        if path:
            try:
                self.options[flag.name] = _with_member(self.options.get(flag.name), path, texts[0])
            except ValueError as error:
                raise UsageError(f"'{spelling}': {error}") from None
        elif flag.takes == "several":
            self.options[flag.name] = self.options.get(flag.name, []) + texts
            self._further += [(flag.name, text) for text in texts[1:]]
        else:
            put(self.options, flag, texts[0] if texts else True)

    def _values(self, flag: Flag) -> list[str]:
        words, texts = self._words, list[str]()
        is_dashed_secret = flag.name == "api-key" and words and re.match("-[^-]", words[0])
        if is_dashed_secret or (words and flag.name == "engine-arg"):
            return [words.popleft()]
        most = {"nothing": 0, "several": len(words) + 1}.get(flag.takes, 1)
        while words and len(texts) < most and words[0] != "--" and not _FLAG.fullmatch(words[0]):
            texts.append(words.popleft())
        return texts
