"""What a request's own text suggests about the values in its reply."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice

import numpy as np
import numpy.typing as npt

Windows = npt.NDArray[np.uint64]

_MAX_QUESTION_BYTES = 4096
_MAX_CANDIDATES = 256
_SUFFIX_BYTES = (48, 16)
_COPY_BYTES = 96

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]")
_NUMBER = re.compile(rb"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?")
# Where a short value copied from a sentence usually ends.
_PHRASE_END = re.compile(
    rb"[,;:!?.](?:\s|$)|[\"\n()]|'(?!\w)|$|\xe3\x80[\x81\x82]|\xef\xbc"
    rb"| (?:a|an|and|are|as|at|by|for|from|in|is|on|or|that|the|to|using|was|which|with) "
)


def _stems(text: str) -> frozenset[str]:
    return frozenset(word.lower()[:5] for word in _WORD.findall(text))


def _windows(text: bytes) -> Windows:
    """Each run of 8 bytes, as a number."""
    return np.ndarray((max(0, len(text) - 7),), np.uint64, text, strides=(1,))


class SourceText:
    """Only this request's text is consulted, so a draft tells nothing about another's."""

    def __init__(self, question: bytes, prompt: Callable[[], bytes]) -> None:
        self._question = question[-_MAX_QUESTION_BYTES:]
        self._read_prompt = prompt

    @cached_property
    def _prompt(self) -> bytes:
        return self._read_prompt()

    @cached_property
    def _sorted_windows(self) -> Windows:
        return np.sort(np.concatenate([_windows(self._question), _windows(self._prompt)]))

    def _may_hold(self, text: bytes) -> bool:
        """Spares most searches that would fail, each of which reads the whole prompt."""
        wanted, known = _windows(text), self._sorted_windows
        return len(known) == 0 or bool(
            (known.take(known.searchsorted(wanted), mode="clip") == wanted).all()
        )

    @cached_property
    def _question_stems(self) -> frozenset[str]:
        return _stems(self._question.decode(errors="ignore"))

    @cached_property
    def _numbers(self) -> list[bytes]:
        return [number.replace(b",", b"") for number in _NUMBER.findall(self._question)]

    def mentions(self, name: str) -> float:
        """The share of `name`'s words that the question uses."""
        stems = _stems(name)
        return len(stems & self._question_stems) / (len(stems) + 0.5)

    def likeliest(self, names: Iterable[str]) -> str | None:
        return max(islice(names, _MAX_CANDIDATES), key=self.mentions, default=None)

    def number(self, start: bytes, written: bytes) -> bytes | None:
        """A number of the question that begins with `start`, one not yet `written` if possible."""
        unused = list(self._numbers)
        for number in _NUMBER.findall(written.removesuffix(start)):
            if number in unused:
                unused.remove(number)
        pool = unused + self._numbers if start else unused
        return next((number for number in pool if number.startswith(start)), None)

    def rest_of_string(self, start: bytes, written: bytes, closers: bytes) -> tuple[bytes, bool]:
        """How a string that has `start` so far goes on, and whether it then ends. In the reply
        that is `written`, strings end at one of `closers`."""
        if not start or (start.endswith(b"\n") and len(start) <= _SUFFIX_BYTES[0]):
            return b"", False
        opened = written[-len(start) - 1 :]
        if (
            len(start) <= _SUFFIX_BYTES[0]
            and (index := written.rfind(opened, 0, -len(opened))) >= 0
        ):
            return re.split(b"[%s]" % closers, written[index + len(opened) :])[0], True
        needles = (start, *(start[-n:] for n in _SUFFIX_BYTES if n < len(start)))
        for needle in needles if self._may_hold(start[-_SUFFIX_BYTES[-1] :]) else ():
            for source in (self._question, self._prompt):
                index = _find_word(source, needle) if needle is start else source.rfind(needle)
                if index >= 0:
                    before = source[index - 1 : index] if needle is start else b""
                    rest = source[index + len(needle) :][:_COPY_BYTES]
                    return _copied(rest, before, is_long=len(start) > _SUFFIX_BYTES[0])
        return b"", len(start) < _SUFFIX_BYTES[1]


def _find_word(source: bytes, needle: bytes) -> int:
    """The last place where `needle` starts a word, among its last few."""
    end = len(source)
    for _ in range(8):
        index = source.rfind(needle, 0, end)
        if index <= 0 or not source[index - 1 : index].isalnum():
            return index
        end = index + len(needle) - 1
    return -1


def _copied(rest: bytes, before: bytes, is_long: bool) -> tuple[bytes, bool]:
    if is_long:
        return rest, not rest
    if before in (b'"', b"'", b"`") and before in rest:
        return rest[: rest.index(before)], True
    end = _PHRASE_END.search(rest)
    return rest[: end.start() if end else None], True
