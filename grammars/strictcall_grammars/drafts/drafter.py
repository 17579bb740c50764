"""One reply's drafts."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence

from strictcall_grammars.drafts.grammar_proposer import GrammarProposer, Guess
from strictcall_grammars.drafts.index import Index, warm_up
from strictcall_grammars.drafts.question import Question
from strictcall_grammars.drafts.situation import PLAIN_TEXT, Situation, situation_of
from strictcall_grammars.drafts.votes import FEWEST_VOTES, NOTHING, STRING_ENDS
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.reply_graph.threads import Threads

__all__ = ["Drafter", "Index", "warm_up"]

MOST_VOTES = 48
# A guess that only many short matches could give is never likely enough for a busy engine. So at
# each of these prices, the index looks at fewer.
_PRICES, _VOTES = (0.1, 0.2, 0.4), (MOST_VOTES, 16, 6, FEWEST_VOTES)
_BUSY_ODDS = 0.2
_SURE = 0.98  # of a guess, which then needs no second opinion


class Drafter:
    """Drafts for one reply, token by token, from two sources.

    The `Index` guesses what the reply copies from its request or from itself. The `GrammarProposer`
    guesses what the format and the schema make likely. The likelier guess is taken, if the
    constraint accepts it. A reply without a constraint, such as plain chat, has only the index.
    """

    def __init__(self, index: Index, constraint: Constraint | None, question: Question) -> None:
        self._index, self._constraint = index, constraint
        self._proposer = GrammarProposer(constraint, question) if constraint else None
        self._threads: Threads = ()
        self._situation = PLAIN_TEXT  # of those threads
        self._draft: list[int] = []
        self._guessed: list[tuple[int, Guess]] = []  # by place, whether or not they were drafted
        self._ahead: list[Guess] = []  # what is left of the grammar's last guess
        self._is_resting = False
        self.odds: list[float] = []  # for each token of the latest draft, that the model gets there

    @property
    def expected_tokens(self) -> float:
        """Of the latest draft, that the model will accept."""
        return sum(self.odds)

    def extend(self, tokens: Sequence[int]) -> None:
        """Takes the tokens that the model has written since the last call."""
        draft, right = self._draft, 0
        if draft:
            most = min(len(draft), len(tokens))
            while right < most and draft[right] == tokens[right]:
                right += 1
            self._draft = []
        if self._guessed and self._proposer:
            for place, guess in self._guessed:
                if place <= right and place < len(tokens):
                    self._proposer.learn(guess, tokens[place] == guess.token)
            self._guessed = []
        self._index.confirm(right, tokens[right:])

    def propose(self, limit: int, least_odds: float = 0) -> list[int]:
        """At most `limit` tokens that the constraint accepts, up to where the odds that all are
        right fall below `least_odds`. Never the stop token, which the pass yields anyway."""
        if self._draft or self._guessed:
            self.extend(())
        constraint, self.odds = self._constraint, []
        if constraint and not constraint.tokens:
            return []
        if self._is_resting and (constraint is None or constraint.threads is self._threads):
            self._is_resting = False
            return []
        draft, odds, is_busy = self._draft, 1.0, least_odds > _BUSY_ODDS
        most_votes, self._ahead = _VOTES[bisect(_PRICES, least_odds)], []
        try:
            while len(draft) < limit:
                token, chance = self._guess(least_odds / odds, most_votes)
                odds *= chance
                if token < 0 or odds <= least_odds:
                    break
                if constraint and not constraint.accept_valid(token):
                    break
                self.odds.append(odds)
                draft.append(token)
                self._index.append(token)
        finally:
            if constraint and draft:
                constraint.rollback(len(draft))
        # One token after a hopeless guess, no match is long enough for a busy engine.
        self._is_resting = (
            is_busy and not draft and odds < least_odds / 2 and self._situation.is_free
        )
        return draft.copy()

    def situation(self) -> Situation:
        if self._constraint and (threads := self._constraint.threads) is not self._threads:
            self._threads, self._situation = threads, situation_of(self._constraint)
        return self._situation

    def _guess(self, least_odds: float, most_votes: int) -> tuple[int, float]:
        """The next token and its odds."""
        constraint, proposer = self._constraint, self._proposer
        if constraint is None or proposer is None:
            return self._index.guess(PLAIN_TEXT.writing, 0, most_votes)
        if not self._ahead:
            situation = self.situation()
            if situation.has_guesses(constraint):
                self._ahead = proposer.ahead(ends_string=False)
            if not self._ahead:
                in_string = situation.in_string(constraint)
                copied, chance = self._index.guess(situation.writing, in_string, most_votes)
                is_end = copied == STRING_ENDS and chance > least_odds
                return self._close_string(proposer, chance) if is_end else (copied, chance)
        return self._guess_or_copy(constraint, proposer, most_votes)

    def _close_string(self, proposer: GrammarProposer, chance: float) -> tuple[int, float]:
        """The index knows that a string ends here, and the grammar knows with which token."""
        self._ahead = proposer.ahead(ends_string=True)
        if not self._ahead:
            return NOTHING, 0
        guess = self._ahead.pop()
        return guess.token, chance * proposer.odds(guess)

    def _guess_or_copy(
        self, constraint: Constraint, proposer: GrammarProposer, most_votes: int
    ) -> tuple[int, float]:
        guess = self._ahead.pop()
        if not guess.kinds:  # it only goes on with a piece that has been guessed
            return guess.token, 1
        self._guessed.append((len(self._draft), guess))
        if (odds := proposer.odds(guess)) >= _SURE:
            return guess.token, odds
        copied, chance = self._index.guess(self.situation().writing, 0, most_votes)
        if copied == guess.token:
            return copied, 1 - (1 - odds) * (1 - chance)
        if copied < 0 or not constraint.valid_prefix([copied]):
            return guess.token, odds
        if chance <= odds:
            return guess.token, _against(odds, chance)
        self._ahead = []
        return copied, _against(chance, odds)


def _against(odds: float, rival: float) -> float:
    """Of a guess that another, independent one contradicts."""
    return odds * (1 - rival) / (1 - odds * rival)
