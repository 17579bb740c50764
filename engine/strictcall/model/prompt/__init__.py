"""A conversation as the token ids that the model was trained to see."""

from __future__ import annotations

import inspect
import json
import random
import secrets
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from strictcall.conversation import Conversation, Message, RawPrompt
from strictcall.errors import RequestError
from strictcall.model.files import Model
from strictcall.model.prompt.cache import TextCache
from strictcall.model.prompt.hiding import Hider, well_formed
from strictcall.model.prompt.history import fitted
from strictcall.model.prompt.images import (
    PlacedImage,
    ProcessedImage,
    images_of,
    split_at_images,
    with_image_parts,
    with_marks,
)
from strictcall.model.prompt.notes import with_notes
from strictcall.model.prompt.order import ToolOrder
from strictcall.model.prompt.replies import Place, ReplyMemory
from strictcall.model.prompt.thinking import Thinking
from strictcall.model.prompt.tools import definition, takeable
from strictcall.model.renderer import TEMPLATE_ERRORS
from strictcall.model.samples import Fields
from strictcall.model.template import Template
from strictcall_grammars.spec import Reasoning

CACHE_BYTES = 64 << 20  # a token takes four
LONG_TEXT = 1 << 19  # in characters. A tokenizer takes about a hundred bytes for each.
_SAMPLES, _SAMPLE_CHARS = 32, 256
_SAMPLING_MARGIN = 1.5
_PIECE = 1 << 17
_SEAM_TOKENS = 8  # that a cut through a word or a marker could add
_SHOWN_RULE = 4000  # characters. A longer grammar could crowd the conversation out.
# Beside a template's own list of tools, where that asks for no syntax or for another.
_CALL_PROMPT = "To call a tool, write exactly this, with its name and arguments:\n{example}"
_EXAMPLE = ("tool_name", '{"parameter": "value"}')


@dataclass(frozen=True)
class Prompt:
    """A rendered conversation, and whether its reply starts with reasoning."""

    ids: list[int]
    reasoning: Reasoning
    question: str  # the newest user message and what follows it, for drafts to copy from
    place: Place | None = None  # of the reply, if that may be remembered
    images: Sequence[PlacedImage] = ()  # in order. `ids` has all their tokens.

    def last(self, count: int) -> Prompt:
        """Without what comes before its last `count` tokens."""
        cut = max(0, len(self.ids) - count)
        if any(one.start < cut < one.end for one in self.images):
            reason = f"the prompt's last {count} tokens begin inside an image, which can't be cut"
            raise RequestError(reason, "truncate_prompt_tokens")
        kept = [one._replace(start=one.start - cut) for one in self.images if one.start >= cut]
        return replace(self, ids=self.ids[cut:], images=kept)


class Prompter:
    """`render` runs the chat template with users' text hidden, and `encode` tokenises that."""

    def __init__(self, model: Model) -> None:
        self._vocabulary, self._template = model.vocabulary, model.template
        self._tokenizer, self._hider = model.tokenizer, Hider(model.vocabulary.reserved)
        self._thinking = Thinking(model.template, model.template_options)
        self._tokens = TextCache(self._tokenise, CACHE_BYTES)
        self._order, self._placeholder = ToolOrder(), model.image_placeholder
        self.replies = ReplyMemory(model, self.render, self._hider.hide)
        self.can_reason = self._thinking.is_possible
        arguments = inspect.signature(model.tokenizer.apply_chat_template).parameters
        self._reserved_options = {*arguments, *model.tokenizer.special_tokens_map, "messages"}
        self._reserved_options.discard("documents")

    def render(self, conversation: Conversation) -> str:
        """The prompt's text, for `encode`. Any media must be a `ProcessedImage`."""
        if raw := conversation.raw_prompt:
            return well_formed(raw.content) if isinstance(raw.content, str) else ""
        if not conversation.messages:
            raise RequestError("there must be at least one message", "messages")
        try:
            return self._render(conversation)
        except RecursionError:
            raise RequestError("a tool, a call or a template option nests too deeply") from None

    def _render(self, conversation: Conversation) -> str:
        hide = self._hider.hide
        if taken := self._reserved_options.intersection(conversation.template_options):
            raise RequestError(f"'{min(taken)}' is not a template option", "chat_template_kwargs")
        shown = [tool for tool in conversation.tools if not tool.is_hidden]
        if len(shown) > 1 and _may_recall(conversation):
            shown = self._order.kept(shown, conversation)
        template = self._template if shown else self._template.without_tools
        options = hide(self._thinking.options(conversation))
        try:
            tools = [self._hider.hide_tool(definition(tool, template)) for tool in shown]
            system = self._instructions(conversation, tools, options.get("documents"))
            messages = fitted(self._history(conversation), system, template, hide)
            tools = tools if template.shows_tools else []
            if not images_of(conversation.messages):
                return _rendered(template, messages, tools, options)
            messages, keys = with_image_parts(messages, template, self._placeholder)
            return with_marks(
                _rendered(template, messages, tools, options), keys, self._placeholder
            )
        except TEMPLATE_ERRORS as error:
            reason = well_formed(self._hider.restore(str(error)))
            raise RequestError(
                f"the chat template refused the request: {reason}", "messages"
            ) from None

    def _history(self, conversation: Conversation) -> list[Message]:
        # At a user's message, templates drop the reasoning so far, and Mistral's move the tools.
        may_add_user = not (self.can_reason or self._template.needs_alternation)
        return list(map(self._thinking.apart, with_notes(conversation, may_add_user)))

    def _instructions(
        self, conversation: Conversation, tools: list[Fields], documents: object
    ) -> str:
        tool_format, parts = self._template.format, []
        when = "Unless you call a tool, answer" if tools else "Answer"
        if documents and "documents" not in self._template.source:
            parts.append(f"You can draw on these documents: {_json(documents)}")
        grammar = conversation.answer_grammar
        if grammar and conversation.shows_answer_schema and len(grammar.definition) <= _SHOWN_RULE:
            rule = f"text that matches this {grammar.syntax} grammar"
            rule = "one of these texts" if grammar.syntax == "choice" else rule
            parts.append(f"{when} with only {rule}: {self._hider.hide(grammar.definition.strip())}")
        if conversation.answer_schema is not None and conversation.shows_answer_schema:
            schema = _json(self._hider.hide(conversation.answer_schema))
            parts.append(f"{when} with JSON alone, following this schema: {schema}")
        if tools and not self._template.teaches_format:
            wording = _CALL_PROMPT if self._template.shows_tools else tool_format.tool_prompt.system
            wording = wording.replace("{example}", tool_format.write([_EXAMPLE]))
            parts.append(wording.replace("{tools}", _json(tools)))
        return "\n\n".join(parts)

    def seems_far_past(self, text: str, tokens: int) -> bool:
        """Whether `text` is too long to tokenise at once, and looks like far more than `tokens`.
        The samples lie at random, so that no text can be laid out to mislead them."""
        if len(text) <= max(LONG_TEXT, tokens):
            return False
        starts = random.choices(range(len(text) - _SAMPLE_CHARS), k=_SAMPLES)
        samples = [self._hider.restore(text[at : at + _SAMPLE_CHARS]) for at in starts]
        sampled = sum(len(ids) - 1 for ids in self._vocabulary.encode_batch(samples))  # for the cut
        return sampled * len(text) > _SAMPLING_MARGIN * tokens * _SAMPLES * _SAMPLE_CHARS

    def counts(self, text: str, salt: str | None) -> Iterator[int]:
        """The tokens of a long text, piece by piece. Their sum is at most a few too low."""
        for start in range(0, len(text), _PIECE):
            yield max(0, len(self._ids([text[start : start + _PIECE]], salt)) - _SEAM_TOKENS)

    def estimate(self, text: str, salt: str | None, most_counted: int) -> int:
        """The tokens of a long text. After `most_counted`, the rest is taken to be as dense."""
        total = 0
        for pieces, total in enumerate(accumulate(self.counts(text, salt)), 1):
            if total > most_counted:
                return max(total, total * len(text) // (pieces * _PIECE))
        return total

    def _ids(self, parts: Sequence[str | bytes], salt: str | None) -> array[int]:
        """No token crosses a reserved one. So the texts between them are tokenised apart, and
        those of a conversation's earlier turns are found in the cache. Bytes are packed tokens."""
        pieces: list[int | str | bytes] = []
        for part in parts:
            pieces += self._vocabulary.split_marked(part) if isinstance(part, str) else [part]
        ids = array("I")
        packed = self._tokens.results((one for one in pieces if isinstance(one, str)), salt)
        for piece in pieces:
            if isinstance(piece, int):
                ids.append(piece)
            else:
                ids.frombytes(packed[piece] if isinstance(piece, str) else piece)
        return ids

    def encode(self, text: str, conversation: Conversation) -> Prompt:
        if raw := conversation.raw_prompt:
            return Prompt(self._raw_ids(text, raw), Reasoning.OFF, "")
        text, reasoning = self._thinking.finish(text, conversation)
        if prefill := conversation.prefill:
            text, reasoning = self._thinking.prefilled(text, prefill, reasoning, self._hider.hide)
        messages, salt = conversation.messages, conversation.cache_salt
        parts: Sequence[str | bytes] = [text]
        place = None
        if _may_recall(conversation):
            parts, place = self.replies.spliced(text, self._history(conversation), salt)
        newest = max((i for i, message in enumerate(messages) if message.role == "user"), default=0)
        question = "\n".join(message.text for message in messages[newest:])
        ids, images = self._ids_with_images(parts, conversation)
        return Prompt(ids, reasoning, well_formed(question), None if prefill else place, images)

    def _ids_with_images(
        self, parts: Sequence[str | bytes], conversation: Conversation
    ) -> tuple[list[int], list[PlacedImage]]:
        ids, placed = array("I"), []
        for run in split_at_images(parts, images_of(conversation.messages)):
            if isinstance(run, ProcessedImage):
                placed.append(PlacedImage(len(ids), run))
                ids.extend(run.ids)
            else:
                ids += self._ids(run, conversation.cache_salt)
        return ids.tolist(), placed

    def after_turn(
        self, conversation: Conversation, said: Message, replies: Sequence[Message]
    ) -> tuple[list[int], Reasoning]:
        """The template's own tokens from the stop token of an assistant's turn, through `replies`,
        to the start of its next turn. Rendering all anew would change the earlier turns."""
        end, start = secrets.token_hex(8), secrets.token_hex(8)
        calls = [replace(call, arguments="{}") for call in said.tool_calls]
        if len(calls) > 1 and not self._template.keeps_parallel_calls:
            results = (f"Call {n}: {reply.text}" for n, reply in enumerate(replies, 1))
            calls, replies = calls[:1], [replace(replies[0], content="\n".join(results))]
        calls[-1:] = [replace(call, arguments=json.dumps({"last": end})) for call in calls[-1:]]
        said = Message("assistant", "" if calls else end, calls)
        replies = [replace(replies[0], content=start + replies[0].text), *replies[1:]]
        conversation = replace(conversation, messages=[*conversation.messages, said, *replies])
        text, reasoning = self._thinking.finish(self.render(conversation), conversation)
        gap, is_shown, rest = text.rpartition(end)[2].partition(start)
        if end not in text or not is_shown:
            raise RequestError("the chat template leaves a message out", "messages")
        vocabulary = self._vocabulary
        ids = vocabulary.encode_marked(gap + rest, self._hider.restore)
        in_gap = ids[: len(vocabulary.encode_marked(gap, self._hider.restore))]
        kinds = vocabulary.stop_ids, vocabulary.reserved_ids
        ends = (index for kind in kinds for index, token in enumerate(in_gap) if token in kind)
        return ids[next(ends, 0) :], reasoning

    def aside(self, conversation: Conversation, prompt: Prompt, said: str) -> list[int]:
        """`prompt`, and then words of the assistant's, up to its stop token."""
        tool_format = self._template.format
        text = tool_format.reasoning[1] * (prompt.reasoning is Reasoning.OPEN)
        is_in_text = conversation.prefill and prompt.reasoning is Reasoning.OFF
        text += ("\n\n" if is_in_text else tool_format.text_opener) + self._hider.hide(said)
        return [*prompt.ids, *self._vocabulary.encode_marked(text, self._hider.restore)]

    def question(self, conversation: Conversation, asked: str) -> list[int]:
        """From the stop token of an assistant's words, to an answer that has no reasoning."""
        options = conversation.template_options.items()
        conversation = replace(
            conversation,
            prefill="",
            thinking=False,
            reasoning_effort=None,
            template_options={name: value for name, value in options if "thinking" not in name},
        )
        ids, _ = self.after_turn(conversation, Message("assistant"), [Message("user", asked)])
        return [*ids, *self._vocabulary.encode_marked(self._template.format.text_opener)]

    def _raw_ids(self, text: str, raw: RawPrompt) -> list[int]:
        if not isinstance(raw.content, str):
            return list(raw.content)
        options = {"add_special_tokens": raw.adds_special_tokens, "verbose": False}
        return list(self._tokenizer.encode(text, **options))

    def _tokenise(self, texts: Sequence[str]) -> Iterator[bytes]:
        batch = self._vocabulary.encode_batch(list(map(self._hider.restore, texts)))
        return (array("I", ids).tobytes() for ids in batch)


def _may_recall(conversation: Conversation) -> bool:
    """A seeded reply must depend on its request alone."""
    return conversation.sampling.seed is None


def _rendered(
    template: Template, messages: list[Fields], tools: list[Fields], options: Fields
) -> str:
    try:
        return template.render(messages, tools, **options)
    except (*TEMPLATE_ERRORS, RecursionError):
        # Templates that spell out each type fail on schemas that they did not foresee.
        return template.render(messages, [takeable(tool, template) for tool in tools], **options)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
