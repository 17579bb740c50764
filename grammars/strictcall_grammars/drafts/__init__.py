"""Guesses a reply's next tokens, for the model to verify in one pass.

A draft never changes the reply: a wrong guess costs only the compute to reject it.
"""

from __future__ import annotations

from collections.abc import Sequence

from strictcall_grammars.drafts.habits import Habit, Habits
from strictcall_grammars.drafts.index import Index
from strictcall_grammars.drafts.question import Question
from strictcall_grammars.drafts.situation import PLAIN_TEXT, Situation, situation_of
from strictcall_grammars.drafts.votes import STRING_ENDS
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.reply_graph.threads import Threads

MOST_VOTES = 48
# A guess that only many short matches could give is never likely enough for a busy engine.
_FEW_VOTES, _BUSY_ODDS = 6, 0.3
_SURE = 0.97  # of a copy, which then needs no second opinion


class Drafter:
    """Drafts for one reply, token by token, from two sources.

    The `Index` guesses what the reply copies from its request or from itself. `Habits` guess what
    the format and the schema make likely. The likelier guess is taken, if the constraint accepts
    it. A reply without a constraint, such as plain chat, has only the index.
    """

    def __init__(self, index: Index, constraint: Constraint | None, question: Question) -> None:
        self._index, self._constraint = index, constraint
        self._habits = Habits(constraint, question) if constraint else None
        self._threads: Threads = ()
        self._situation = PLAIN_TEXT  # of those threads
        self._draft: list[int] = []
        self._guessed: list[tuple[int, Habit]] = []  # places in that draft
        self.expected_tokens = 0.0  # of the latest draft, that the model will accept

    def extend(self, tokens: Sequence[int]) -> None:
        """Takes the tokens that the model has written since the last call."""
        index, draft, right = self._index, self._draft, 0
        if draft:
            most = min(len(draft), len(tokens))
            while right < most and draft[right] == tokens[right]:
                right += 1
            index.written = index.confirmed + right
            for place, habit in self._guessed:
                if self._habits and place <= right and place < len(tokens):
                    self._habits.learn(habit, place < right)
            self._draft, self._guessed = [], []
        for token in tokens[right:]:
            index.append(token)
        index.confirm()

    def propose(self, limit: int, least_odds: float = 0) -> list[int]:
        """At most `limit` tokens that the constraint accepts, up to where the odds that all are
        right fall below `least_odds`. Never the stop token, which the pass yields anyway."""
        if self._draft:
            self.extend(())
        constraint, self.expected_tokens = self._constraint, 0.0
        try:
            if constraint is None or constraint.tokens:
                self._fill_draft(limit, least_odds)
        finally:
            if constraint and self._draft:
                constraint.rollback(len(self._draft))
        return self._draft.copy()

    def _fill_draft(self, limit: int, least_odds: float) -> None:
        constraint, draft, odds = self._constraint, self._draft, 1.0
        most = _FEW_VOTES if least_odds > _BUSY_ODDS else MOST_VOTES
        ahead: list[Habit] = []
        while len(draft) < limit:
            situation = self.situation()
            in_string = situation.in_string(constraint) if constraint else 0
            token, chance = self._index.guess(situation.writing, in_string, most)
            if token == STRING_ENDS or situation.has_habits(constraint):
                token, chance = self._with_habits(token, chance, ahead, limit, least_odds / odds)
            if token < 0 or odds * chance < least_odds:
                break
            if constraint and not constraint.accept_valid(token):
                break
            odds *= chance
            self.expected_tokens += odds
            draft.append(token)
            self._index.append(token)

    def situation(self) -> Situation:
        if self._constraint and (threads := self._constraint.threads) is not self._threads:
            self._threads, self._situation = threads, situation_of(self._constraint)
        return self._situation

    def _with_habits(
        self, copied: int, chance: float, ahead: list[Habit], limit: int, least_odds: float
    ) -> tuple[int, float]:
        """The likelier of the index's guess and the grammar's. `ahead` holds the grammar's next."""
        constraint, habits = self._constraint, self._habits
        assert constraint and habits
        if copied == STRING_ENDS and not ahead:
            if chance < least_odds:
                return copied, chance
            ahead += habits.ahead(limit - len(self._draft), least_odds / chance, ends_string=True)
            return (ahead[-1].token, chance * habits.odds(ahead.pop())) if ahead else (copied, 0)
        is_valid = copied >= 0 and (
            (bool(ahead) and ahead[-1].token == copied) or bool(constraint.valid_prefix([copied]))
        )
        if not ahead and not (is_valid and chance > _SURE):
            ahead += habits.ahead(limit - len(self._draft), least_odds, ends_string=False)
        if not ahead:
            return copied, chance
        habit = ahead.pop()
        odds = habits.odds(habit)
        if is_valid and copied != habit.token and chance > odds:
            ahead.clear()
            return copied, _against(chance, odds)
        self._guessed.append((len(self._draft), habit))
        if copied == habit.token:
            return copied, 1 - (1 - odds) * (1 - chance)
        return habit.token, _against(odds, chance) if is_valid else odds


def _against(odds: float, rival: float) -> float:
    """Of a guess that another, independent one contradicts."""
    return odds * (1 - rival) / (1 - odds * rival)
