"""Switches reasoning on and off. Every family's template has other options for it, or none."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from strictcall.conversation import THINKING_MARKERS, Conversation, Effort, Message
from strictcall.errors import RequestError
from strictcall.model.prompt.hiding import Hide
from strictcall.model.template import Template
from strictcall_grammars.spec import Reasoning

_LEVELS: tuple[str, ...] = get_args(Effort)
_SWITCHES = ("enable_thinking", "thinking")


class Thinking:
    """Whether one chat template can reason, and the options that tell it to."""

    def __init__(self, template: Template, defaults: Mapping[str, Any]) -> None:
        """`defaults` are the server's options for the template."""
        self._defaults = defaults
        self._format = tool_format = template.format
        self._levels = tool_format.efforts or [
            level
            for level in _LEVELS
            if "reasoning_effort" in template.source
            and re.search(f"['\"]{level}['\"]", template.source)
            and template.attempt(reasoning_effort=level)
        ]
        on, off = (self._ending(template.attempt(**self._options(w, None))) for w in (True, False))
        self._has_switch = off is Reasoning.OFF or "none" in self._levels
        is_known_for_it = (
            tool_format.reasons_unasked and tool_format.reasoning[0] in template.source
        )
        self.is_possible = on is Reasoning.OPEN or (
            on is Reasoning.OPTIONAL and (off is Reasoning.OFF or is_known_for_it)
        )
        self._markers = [
            tuple(marker.strip() for marker in tool_format.reasoning),
            THINKING_MARKERS,
        ]

    def _options(self, wanted: bool, effort: str | None) -> dict[str, Any]:
        options: dict[str, Any] = dict.fromkeys(_SWITCHES, wanted)
        levels = [level for level in self._levels if level != "none" or not wanted]
        if len(self._levels) == 1:  # the only one besides a default that it does not name
            levels = [level for level in levels if level == effort]
        if levels and (effort or not wanted or "none" in self._levels):
            rank = _LEVELS.index(effort or "high") if wanted else 0
            higher = [level for level in levels if _LEVELS.index(level) >= rank]
            options["reasoning_effort"] = higher[0] if higher else levels[-1]
        return options

    def _ending(self, prompt: str) -> Reasoning:
        opener, closer = (marker.strip() for marker in self._format.reasoning)
        prompt = prompt.rstrip()
        if prompt.endswith(opener):
            return Reasoning.OPEN
        # gpt-oss ends every prompt as it ends reasoning.
        is_empty = prompt.removesuffix(closer).rstrip().endswith(opener)
        is_closed = prompt.endswith(closer) and (is_empty or not self._format.reasons_unasked)
        return Reasoning.OFF if is_closed else Reasoning.OPTIONAL

    def _wanted(self, conversation: Conversation) -> bool | None:
        """None leaves it to the template."""
        effort, wanted = conversation.reasoning_effort, conversation.thinking
        field = "reasoning_effort" if wanted is None else "thinking"
        if wanted is None and effort:
            wanted = effort not in ("none", "minimal")
        if wanted and not self.is_possible:
            raise RequestError(f"'{field}' can't be honoured: this model does not reason", field)
        if conversation.prefill:
            return bool(self._split(conversation.prefill)[0])
        own, usual = (
            map(o.get, _SWITCHES) for o in (conversation.template_options, self._defaults)
        )
        return next((one for one in (*own, wanted, *usual) if isinstance(one, bool)), None)

    def options(self, conversation: Conversation) -> dict[str, Any]:
        """All that the template is given: the server's, under the request's own."""
        wanted, own = self._wanted(conversation), conversation.template_options
        if wanted is None:
            return {**self._defaults, **own}
        effort = conversation.reasoning_effort
        if effort is None and self._defaults.get("reasoning_effort") in _LEVELS[1:]:
            effort = self._defaults["reasoning_effort"]
        switches = dict.fromkeys(_SWITCHES, wanted) if conversation.prefill else {}
        return {**self._defaults, **self._options(wanted, effort), **own, **switches}

    def _split(self, text: str) -> tuple[str, str, str, str]:
        """The reasoning that `text` opens with: its opener, its words, any closer, and the rest."""
        for opener, closer in self._markers if self.is_possible else ():
            if (start := text.lstrip()).startswith(opener):
                return opener, *start[len(opener) :].partition(closer)
        return "", "", "", text

    def apart(self, message: Message) -> Message:
        """With the reasoning that a client left in its text where the template looks for it."""
        _, thought, closer, rest = self._split(
            message.content if message.role == "assistant" else ""
        )
        if not closer:
            return message
        return replace(
            message, content=rest.lstrip(), reasoning=message.reasoning or thought.strip()
        )

    def prefilled(
        self, prompt: str, prefill: str, reasoning: Reasoning, hide: Hide
    ) -> tuple[str, Reasoning]:
        """The finished `prompt`, gone on into the reply."""
        opener, thought, closer, text = self._split(prefill)
        if opener and reasoning is not Reasoning.OFF:
            opening, closing = self._format.reasoning
            prompt += opening if reasoning is Reasoning.OPTIONAL else ""
            if not closer:
                return prompt + hide(thought.lstrip()), Reasoning.OPEN
            prompt, text = prompt + hide(thought.strip()) + closing, text.lstrip("\n")
        elif opener:
            text = prefill
        return prompt + self._format.text_opener + hide(text), Reasoning.OFF

    def finish(self, prompt: str, conversation: Conversation) -> tuple[str, Reasoning]:
        """Where the template has no switch, this closes reasoning in the prompt."""
        ending = self._ending(prompt) if self.is_possible else Reasoning.OFF
        if ending is Reasoning.OFF or self._wanted(conversation) is not False:
            return prompt, ending
        opener, closer = self._format.reasoning
        if ending is Reasoning.OPTIONAL:
            closer = "" if self._has_switch else opener + closer
        return prompt + closer, Reasoning.OFF
