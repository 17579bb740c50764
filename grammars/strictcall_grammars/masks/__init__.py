"""Which tokens may come next. A `Grammar` is shared, and each reply has a `Constraint` on it."""

from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import Grammar, grammar_of
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.masks.watching import cuts_a_string

__all__ = ["Constraint", "Grammar", "cuts_a_string", "grammar_of", "masks_of"]
