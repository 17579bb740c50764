"""What the model is asked about a conflict, in conversations that the client never sees."""

from __future__ import annotations

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, TypeAlias

from strictcall.conversation import Conversation, Message, Sampling, ToolChoice
from strictcall.engine.conflicts.provenance import words
from strictcall.errors import RequestError
from strictcall.events import Reply
from strictcall_grammars.wanted.values import MISSING, dumps, loads

Ask: TypeAlias = Callable[[Conversation], Awaitable[Reply]]

_NONE = "none"
# A small model picks some member whatever it is asked, so it is asked twice. If the spelling bears
# its choice out, that must be likely, in both orders. If not, it must be sure, in both directions.
_LIKELY, _SURE = 0.3, 0.9
_MAX_MEMBERS, _MAX_NAME_CHARS = 48, 200
_EXAMPLES = [
    ("fruit", "mango", ["apple", "pear", "plum"], _NONE),
    ("metal", "Au", ["iron", "gold", "tin"], "gold"),
    ("animal", "狗", ["cat", "dog"], "dog"),
    ("action", "pause_job", ["start_job", "kill_job"], _NONE),
    ("river", "长江", ["Nile", "Amazon"], _NONE),
    ("length", "kilometres", ["mi", "km"], "km"),
]


class OutOfTokensError(Exception):
    """The reply's tokens or time ran out."""


def _which(noun: str, name: str, members: Sequence[str]) -> Message:
    question = f"Which of {dumps(list(members))} is another name for the {noun} {dumps(name)}?"
    return Message("user", f'{question} If it is not among them, answer "{_NONE}".')


def _is_spelled_alike(name: str, member: str) -> bool:
    """As "desc" and "descending" are, or "NYC" and "New York"."""
    short, long = sorted(map(words, (name, member)), key=lambda parts: len("".join(parts)))
    if not short:
        return False
    text, letters, initials = "".join(short), iter("".join(long)), "".join(w[0] for w in long)
    is_abbreviation = text[0] == initials[0] and all(letter in letters for letter in text)
    return is_abbreviation or (len(initials) > 1 and text.startswith(initials))


def _are_codes(name: str, member: str) -> bool:
    """Two codes that no rule makes the same are two things, as eu-west-3 and eu-west-1 are."""
    return all(re.search(r"\d", text) for text in (name, member))


class Questions:
    """Each is greedy, without reasoning, and under the cache salt of the request."""

    def __init__(self, conversation: Conversation, ask: Ask) -> None:
        self._ask = ask
        options = conversation.template_options.items()
        self._conversation = replace(
            conversation,
            sampling=Sampling(temperature=0),
            stop=(),
            top_logprobs=None,
            thinking=False,
            reasoning_effort=None,
            reasoning_budget=0,
            template_options={name: value for name, value in options if "thinking" not in name},
            eager_answer=False,
            prefill="",
            answer_grammar=None,
            stop_token_ids=(),
            max_prompt_tokens=None,
        )

    async def _reply(self, **changes: Any) -> Reply | None:
        try:
            reply = await self._ask(replace(self._conversation, **changes))
        except RequestError:  # such as a context with no room for the question
            return None
        if reply.finish_reason == "length":
            raise OutOfTokensError
        return reply

    async def same_member(self, noun: str, name: str, members: Sequence[str]) -> str | None:
        """The member that is another name for `name`, if the model is sure of one."""
        members = [member for member in members if member != _NONE]
        if len(members) > _MAX_MEMBERS:
            members = get_close_matches(name[:_MAX_NAME_CHARS], members, _MAX_MEMBERS, 0)
        if len(name) > _MAX_NAME_CHARS or not members:
            return None
        member, probability = await self._choice(noun, name, members)
        is_alike = _is_spelled_alike(name, member)
        is_doubtful = probability < (_LIKELY if is_alike else _SURE)
        if member == _NONE or is_doubtful or _are_codes(name, member):
            return None
        if is_alike:
            again = await self._choice(noun, name, members[::-1])
            return member if again[0] == member else None
        others = [one for one in reversed(members) if one != member]
        back, probability = await self._choice(noun, member, [*others[:1], name, *others[1:]])
        return member if back == name and probability >= _SURE else None

    async def _choice(self, noun: str, name: str, members: Sequence[str]) -> tuple[str, float]:
        shown = [(_which(*asked), Message("assistant", dumps(a))) for *asked, a in _EXAMPLES]  # type: ignore[arg-type]
        reply = await self._reply(
            messages=[
                *(message for pair in shown for message in pair),
                _which(noun, name, members),
            ],
            tools=(),
            tool_choice=ToolChoice(),
            answer_schema={"enum": [*members, _NONE]},
            shows_answer_schema=False,
            top_logprobs=0,
        )
        if reply is None:
            return _NONE, 1
        # Quotes alone choose nothing, though a model may hesitate over their spacing.
        logprobs = (entry.logprob for entry in reply.logprobs if entry.token.strip(b'" \n'))
        return loads(reply.message.content), math.exp(sum(logprobs))

    async def rewrite(self, tool: str | None, text: str, problems: Sequence[str]) -> Any:
        """The arguments or the answer that the model writes once it is told what is wrong with
        `text`. `MISSING` if it answers in words, which is its way to decline."""
        conversation, told = self._conversation, " ".join(problems)
        if tool is None:
            note = f"{told} Give the answer again, with that corrected."
            messages = [*conversation.messages, Message("assistant", text), Message("user", note)]
            reply = await self._reply(messages=messages, tool_choice=ToolChoice("none"))
            return loads(reply.message.content) if reply else MISSING
        note = (
            f"A call to {tool} with {text} was refused. {told} "
            f"Call {tool} again for my request, with that corrected."
        )
        reply = await self._reply(
            messages=[*conversation.messages, Message("user", note)],
            tools=[replace(one, eager=False) for one in conversation.tools],
            tool_choice=ToolChoice("auto", [tool], parallel=False),
            answer_schema=None,
        )
        calls = reply.message.tool_calls if reply else ()
        return loads(calls[0].arguments) if calls else MISSING
