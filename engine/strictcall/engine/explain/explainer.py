"""Makes a finished reply's `Explanation` from its trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from strictcall.backends.base import Job
from strictcall.conversation import ToolCall
from strictcall.engine.explain.confidence import explained_calls
from strictcall.engine.explain.trace import Trace
from strictcall.engine.explain.tree import Tree
from strictcall.events import ExplainedCall, ExplainedToken, Explanation, Question
from strictcall_grammars.parsing import Role, Roles
from strictcall_grammars.spec import Reasoning
from strictcall_grammars.vocabulary import Vocabulary

# Each part that was taken back is read from the reply's start. Past this many tokens in all, such
# parts get the role of the token before them.
_REREAD_TOKENS = 50_000


class Explainer:
    """`shown_prompt` gives as much of a job's prompt as the caller may see."""

    def __init__(
        self, trace: Trace, vocabulary: Vocabulary, shown_prompt: Callable[[Job], Sequence[int]]
    ) -> None:
        self._trace, self._vocabulary, self._shown_prompt = trace, vocabulary, shown_prompt
        self._tree = Tree(trace.runs)
        self._standing = self._tree.path(trace.standing)

    def explanation(self, calls: Sequence[ToolCall]) -> Explanation:
        trace, roles = self._trace, self._read(self._standing)
        tokens = self._tokens(roles)
        return Explanation(
            prompt=self._text(self._shown_prompt(trace.job)),
            output="".join(token.text for token in tokens),
            passes=sum(run.passes for run in (*trace.runs, *trace.questions)),
            tokens=tokens,
            calls=self._calls(calls, roles),
            questions=self._questions(),
        )

    def _read(self, path: Sequence[int], reasoning: Reasoning | None = None) -> Roles:
        job, tokens = self._trace.job, [self._tree.nodes[at].token for at in path]
        reasoning = job.start.reasoning if reasoning is None else reasoning
        return Roles(tokens, job.spec, self._vocabulary, reasoning, job.start.quoted)

    def _text(self, tokens: Iterable[int]) -> str:
        return self._vocabulary.spell(tokens).decode(errors="replace")

    def _tokens(self, standing_roles: Roles) -> list[ExplainedToken]:
        tree, standing, tokens = self._tree, set(self._standing), []
        texts, roles = tree.texts(self._vocabulary), self._roles(standing_roles)
        for at, node in enumerate(tree.nodes[1:], 1):
            wanted = tree.wanted(at) if at in standing else None
            tokens.append(
                ExplainedToken(
                    text=texts[at],
                    role=roles[at],
                    probability=node.probability,
                    drafted=node.is_drafted,
                    taken_back=at not in standing,
                    departed=node.is_violation,
                    wanted=None if wanted is None else self._text([wanted]),
                )
            )
        return tokens

    def _roles(self, standing_roles: Roles) -> dict[int, Role]:
        nodes, left = self._tree.nodes, _REREAD_TOKENS
        roles = {at: standing_roles.role_of(index) for index, at in enumerate(self._standing)}
        for at in reversed(range(1, len(nodes))):
            if at not in roles and left > 0:
                reading = self._read(path := self._tree.path_to(at))
                roles |= {one: reading.role_of(n) for n, one in enumerate(path) if one not in roles}
                left -= len(path)
        for at, node in enumerate(nodes):
            roles.setdefault(at, roles.get(node.parent, "markup"))
        return roles

    def _calls(self, calls: Sequence[ToolCall], roles: Roles) -> list[ExplainedCall]:
        if calls and not roles.names:  # the model wrote them inside its reasoning
            roles = self._read(self._standing, Reasoning.OFF)
        probabilities = [self._tree.nodes[at].probability for at in self._standing]
        return list(explained_calls(calls, roles, probabilities))

    def _questions(self) -> list[Question]:
        job, questions = self._trace.job, []
        for _, runs in groupby(self._trace.questions, lambda run: id(run.job.prompt)):
            *_, last = runs
            answer = self._text([*last.job.start.written, *last.tokens])
            prompt = [*self._shown_prompt(job), *last.job.prompt.ids[len(job.prompt.ids) :]]
            questions.append(Question(self._text(prompt), answer))
        return questions
