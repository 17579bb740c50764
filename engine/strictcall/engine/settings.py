"""Checks a conversation's settings, and fills them in from the model's defaults."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import get_args

from strictcall.conversation import Conversation, OnConflict, Sampling
from strictcall.errors import RequestError
from strictcall.model.files import Model
from strictcall_grammars.spec import FullMask, ReplySpec

# A reply that must be a call or JSON keeps a quarter of its tokens for it, within these bounds.
KEPT_FROM_REASONING = (128, 1024)


def check_settings(conversation: Conversation, model: Model) -> None:
    sampling, raw = conversation.sampling, conversation.raw_prompt
    if conversation.max_tokens is not None and conversation.max_tokens < 1:
        raise RequestError("max_tokens must be at least 1", "max_tokens")
    if conversation.on_conflict not in (None, *get_args(OnConflict)):
        policies = ", ".join(get_args(OnConflict))
        raise RequestError(f"on_conflict must be one of {policies}", "on_conflict")
    if not 0 <= (sampling.temperature or 0) <= 2:
        raise RequestError("temperature must be from 0 to 2", "temperature")
    check_ids(sampling.logit_bias or (), model, "logit_bias")
    check_ids(sampling.allowed_token_ids or (), model, "allowed_token_ids")
    check_ids(conversation.stop_token_ids, model, "stop_token_ids")
    allowed = sampling.allowed_token_ids
    if allowed and sampling.min_tokens and set(allowed) <= set(model.vocabulary.stop_ids):
        reason = "'allowed_token_ids' has only tokens that end a reply, which 'min_tokens' forbids"
        raise RequestError(reason, "allowed_token_ids")
    if raw and not isinstance(raw.content, str):
        check_ids(raw.content, model, "prompt")


def check_ids(tokens: Iterable[int], model: Model, field: str) -> None:
    size = model.vocabulary.size
    if any(not 0 <= token < size for token in tokens):
        raise RequestError(f"{field} takes token ids from 0 to {size - 1}", field)


def rules_out_masks(conversation: Conversation, spec: ReplySpec) -> bool:
    """Whether a setting could leave a mask no token. It is refused where a mask is needed."""
    names = [name for name in Sampling.UNMASKED if getattr(conversation.sampling, name)]
    has_rule = spec.tools or spec.answer or spec.text or conversation.reasoning_budget is not None
    if names and has_rule and conversation.constrain:
        others = "tools, a rule for the answer or a budget for reasoning"
        raise RequestError(f"'{names[0]}' can't go with {others}, which it could break", names[0])
    return bool(names) and conversation.constrain


def sampling_of(conversation: Conversation, model: Model, max_tokens: int) -> Sampling:
    chosen = {k: value for k, value in asdict(conversation.sampling).items() if value is not None}
    if "min_tokens" in chosen:
        chosen["min_tokens"] = min(chosen["min_tokens"], max_tokens)
    return replace(model.sampling, **chosen)


def full_mask_of(conversation: Conversation, spec: ReplySpec, budget: int | None) -> FullMask:
    """Markup is masked only where the request rules out a reply that the model might write."""
    if conversation.raw_prompt:  # with no chat template, the model can't be told of a conflict
        return FullMask.REPLY
    is_free = spec.tools and spec.parallel and budget is None
    return FullMask.NOWHERE if is_free else FullMask.MARKUP


def reasoning_budget(conversation: Conversation, spec: ReplySpec, max_tokens: int) -> int | None:
    budgets = [] if conversation.reasoning_budget is None else [conversation.reasoning_budget]
    if spec.required or spec.answer or spec.text:
        least, most = KEPT_FROM_REASONING
        budgets.append(max_tokens - min(max(least, max_tokens // 4), most))
    return min(budgets, default=None)
