"""A reply's generations as one tree of tokens, so that what was written twice is shown once."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from strictcall.engine.explain.trace import Run
from strictcall_grammars.vocabulary import Vocabulary


@dataclass(kw_only=True, slots=True)
class Node:
    """One token. Nodes name each other by index, since a long chain would overflow the stack."""

    token: int
    parent: int
    probability: float | None = None  # None for a token that the engine put in
    is_drafted: bool = False
    is_attempted: bool = False  # an attempt wrote it, and not only an unmasked continuation
    is_violation: bool = False
    masked_out: int | None = None
    children: dict[int, int] = field(default_factory=dict)  # by token, the oldest first


class Tree:
    """`nodes` are in the order of their writing, after a root that stands for the prompt."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.nodes = [Node(token=-1, parent=-1)]
        for run in runs:
            written = run.job.start.written
            known = len(self.nodes)
            for index, at in enumerate(self.path([*written, *run.tokens])[len(written) :]):
                node = self.nodes[at]
                if at >= known:  # a later writing is under a narrower mask, or under none
                    node.probability, node.is_drafted = run.probabilities[index], run.drafted[index]
                    node.masked_out = run.masked_out.get(index)
                node.is_attempted |= run.is_attempt
                node.is_violation |= index == run.violation

    def path(self, tokens: Iterable[int]) -> list[int]:
        """Their nodes, which are made if need be."""
        path, at = [], 0
        for token in tokens:
            parent, at = at, self.nodes[at].children.setdefault(token, len(self.nodes))
            if at == len(self.nodes):
                self.nodes.append(Node(token=token, parent=parent))
            path.append(at)
        return path

    def path_to(self, at: int) -> list[int]:
        path = []
        while at:
            path.append(at)
            at = self.nodes[at].parent
        return path[::-1]

    def wanted(self, at: int) -> int | None:
        """The token that the model wrote in this one's place before that was taken back."""
        node = self.nodes[at]
        siblings = self.nodes[node.parent].children.values()
        earlier = (self.nodes[one] for one in siblings if one < at)
        return next((one.token for one in earlier if one.is_attempted), node.masked_out)

    def texts(self, vocabulary: Vocabulary) -> list[str]:
        """Of every node. A character belongs to the token that completes it."""
        texts, unfinished = [""], [b""]
        for node in self.nodes[1:]:
            data = unfinished[node.parent] + vocabulary.spellings[node.token]
            text, used = codecs.utf_8_decode(data, "replace", not node.children)
            texts.append(text)
            unfinished.append(data[used:])
        return texts
