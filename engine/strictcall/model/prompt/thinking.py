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
_EFFORTS = ("reasoning_effort", "thinking_effort")
# By default these templates erase earlier reasoning at each new question, and with it the cache.
_KEEPING = {"preserve_thinking": True, "clear_thinking": False, "truncate_history_thinking": False}


def _quotes(source: str, word: str) -> bool:
    return re.search(f"['\"]{word}['\"]", source) is not None


class Thinking:
    """Whether one chat template can reason, and the options that tell it to."""

    def __init__(self, template: Template, defaults: Mapping[str, Any]) -> None:
        """`defaults` are the server's options for the template."""
        self._defaults = defaults
        self._format = tool_format = template.format
        source = template.source
        self._effort = next((name for name in _EFFORTS if name in source), _EFFORTS[0])
        self._keeping = {name: value for name, value in _KEEPING.items() if name in source}
        self._has_modes = "thinking_mode" in source and _quotes(source, "disabled")
        self._levels = tool_format.efforts or [
            level
            for level in _LEVELS
            if self._effort in source
            and _quotes(source, level)
            and template.attempt(**{self._effort: level})
        ]
        switched = [template.attempt(**self._switches(wanted)) for wanted in (True, False)]
        # Whether only a level turns reasoning on.
        self._needs_level = "none" in self._levels or self._ending(switched[0]) is Reasoning.OFF
        on, off = (self._ending(template.attempt(**self._options(w, None))) for w in (True, False))
        is_switched = switched[0] != switched[1]
        self._has_switch = is_switched or off is Reasoning.OFF or "none" in self._levels
        has_markers = any(marker.strip() in source for marker in tool_format.reasoning)
        is_known_for_it = has_markers and (tool_format.reasons_unasked or is_switched)
        self.is_possible = on is Reasoning.OPEN or (
            on is Reasoning.OPTIONAL and (off is Reasoning.OFF or is_known_for_it)
        )
        self._markers = [
            tuple(marker.strip() for marker in tool_format.reasoning),
            THINKING_MARKERS,
        ]
        self._openers = tuple(opener for opener, _ in self._markers)

    def _switches(self, wanted: bool) -> dict[str, Any]:
        mode = {"thinking_mode": "enabled" if wanted else "disabled"} if self._has_modes else {}
        return {**dict.fromkeys(_SWITCHES, wanted), **mode}

    def _options(self, wanted: bool, effort: str | None) -> dict[str, Any]:
        options = self._switches(wanted)
        if self._needs_level and not wanted and "none" not in self._levels:
            return options
        levels = [level for level in self._levels if level != "none" or not wanted]
        if len(self._levels) == 1:  # the only one besides a default that it does not name
            levels = [level for level in levels if level == effort]
        if levels and (effort or not wanted or self._needs_level):
            rank = _LEVELS.index(effort or "high") if wanted else 0
            higher = [level for level in levels if _LEVELS.index(level) >= rank]
            options[self._effort] = higher[0] if higher else levels[-1]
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
        usual = {**(self._keeping if conversation.tools else {}), **self._defaults}
        if wanted is None:
            return {**usual, **own}
        effort = conversation.reasoning_effort
        if effort is None and self._defaults.get("reasoning_effort") in _LEVELS[1:]:
            effort = self._defaults["reasoning_effort"]
        switches = self._switches(wanted) if conversation.prefill else {}
        return {**usual, **self._options(wanted, effort), **own, **switches}

    def _split(self, text: str) -> tuple[str, str, str, str]:
        """The reasoning that `text` opens with: its opener, its words, any closer, and the rest."""
        for opener, closer in self._markers if self.is_possible else ():
            if (start := text.lstrip()).startswith(opener):
                return opener, *start[len(opener) :].partition(closer)
        return "", "", "", text

    def apart(self, message: Message) -> Message:
        """With the reasoning that a client left in its text where the template looks for it."""
        text = message.content if message.role == "assistant" else ""
        if not (isinstance(text, str) and text.lstrip().startswith(self._openers)):
            return message
        _, thought, closer, rest = self._split(text)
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
