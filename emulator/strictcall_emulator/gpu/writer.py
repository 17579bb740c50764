"""The puppet's part in one request: which tokens a pass yields, given its drafts and masks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from strictcall_emulator.gpu.script import Reply

Mask = NDArray[np.int32]  # a bit for each token

_SCRAMBLE = 2_654_435_761


class Writer:
    """It is greedy at every temperature, as a model is that is sure of its reply."""

    def __init__(self, reply: Reply | None, prompt: Sequence[int], vocabulary_size: int) -> None:
        self.reply = reply or Reply(())
        self.written = self.reply.written_in(prompt)
        self._size = vocabulary_size
        self._seed = 0 if reply else hash(tuple(prompt))

    @property
    def is_scripted(self) -> bool:
        return bool(self.reply.tokens)

    def verify(self, draft: Sequence[int], masks: Sequence[Mask] | None) -> list[int]:
        """The draft as far as it is right, and then one token more. `masks` has a row for each."""
        tokens: list[int] = []
        for row in range(len(draft) + 1):
            tokens.append(self._choose(self.written + row, None if masks is None else masks[row]))
            if row < len(draft) and tokens[row] != draft[row]:
                break
        return tokens

    def advance(self, tokens: int) -> int:
        """Returns how many of them were within the reply."""
        left = max(0, len(self.reply.tokens) - self.written)
        self.written += tokens
        return min(tokens, left)

    def _choose(self, written: int, mask: Mask | None) -> int:
        reply = self.reply
        if reply.tokens:
            # An overlapped step runs once more after the stop token.
            wanted = reply.tokens[min(written, len(reply.tokens) - 1)]
            for token in *reply.lures[written : written + 1], wanted:
                if mask is None or mask[token >> 5] >> (token & 31) & 1:
                    return token
        draw = (self._seed + written) * _SCRAMBLE >> 8
        if mask is None:
            return draw % self._size
        bits = np.unpackbits(mask.view(np.uint8), count=self._size, bitorder="little")
        allowed = np.flatnonzero(bits)
        return int(allowed[draw % len(allowed)])
