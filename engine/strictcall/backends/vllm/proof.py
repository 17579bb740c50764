"""Shows at the start that our masks reach vLLM's sampler, with a reply that only they can cause.

That first request also pays for what vLLM builds and compiles on first use, which would otherwise
stall the first users.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable

import numpy as np

from strictcall.backends.base import Job, Output
from strictcall.conversation import Conversation, Sampling
from strictcall.errors import GenerationError
from strictcall.model.files import Model
from strictcall.model.prompt import Prompt
from strictcall_grammars.drafts import Origin, Sources
from strictcall_grammars.schema import load_text_input
from strictcall_grammars.spec import Reasoning, ReplySpec

Generate = Callable[[Job], AsyncGenerator[Output]]

# No model goes on so by itself. Letters and digits take turns, so that it has one set of tokens.
_TEXT = "q7x2j9z4k0v6"
_ENOUGH = 4  # of its characters, where no draft has to find its way into it
_TRIES = 3  # to get a draft verified, which the planner may find too dear
_SECONDS = 900  # enough to compile kernels


async def obeys_masks(generate: Generate, model: Model, has_drafts: bool) -> bool:
    """With drafts, the reply is predicted, so that its masks are those of a draft."""
    text = _TEXT if has_drafts else _TEXT[:_ENOUGH]
    for _ in range(_TRIES):
        try:
            async with asyncio.timeout(_SECONDS):
                outputs = [output async for output in generate(_job(model, text, has_drafts))]
        except (GenerationError, TimeoutError):
            return False
        written = model.vocabulary.spell(token for output in outputs for token in output.tokens)
        if not written.startswith(text.encode()):  # the format's end of a reply follows
            return False
        if not has_drafts or outputs[-1].accepted_drafts + outputs[-1].rejected_drafts:
            break
    return True


def _job(model: Model, text: str, has_drafts: bool) -> Job:
    rule, encode = load_text_input("regex", text), model.vocabulary.encode
    sources = Sources(texts={Origin.PREDICTION: np.array(encode(text), np.int32)})
    return Job(
        conversation=Conversation([]),
        prompt=Prompt(encode("Hello"), Reasoning.OFF, question=""),
        spec=ReplySpec(model.format, text=rule, is_continued=True, knows_tools=False),
        sampling=Sampling(temperature=0.0),
        max_tokens=len(text) + 1,
        sources=sources if has_drafts else None,
    )
