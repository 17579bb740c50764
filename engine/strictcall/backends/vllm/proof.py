"""Shows at the start that our masks reach vLLM's sampler, with a reply that only they can cause.

That first request also pays for what vLLM builds and compiles on first use, which would otherwise
stall the first users.
"""

from __future__ import annotations

import numpy as np

from strictcall.backends.base import Backend, Job
from strictcall.conversation import Conversation, Sampling
from strictcall.errors import GenerationError
from strictcall.model.files import Model
from strictcall.model.prompt import Prompt
from strictcall_grammars.drafts.sources import Origin, Sources
from strictcall_grammars.schema.text_input import load_text_input
from strictcall_grammars.spec import Reasoning, ReplySpec

# No model goes on so by itself. Letters and digits take turns, so that it has one set of tokens.
_TEXT = "q7x2j9z4k0v6"
_ENOUGH = 4  # of its characters, where no draft has to find its way into it


async def obeys_masks(backend: Backend, model: Model, has_drafts: bool) -> bool:
    """With drafts, the reply is predicted, so that its masks are those of a draft."""
    vocabulary, text = model.vocabulary, _TEXT if has_drafts else _TEXT[:_ENOUGH]
    rule, predicted = load_text_input("regex", text), np.array(vocabulary.encode(text), np.int32)
    job = Job(
        conversation=Conversation([]),
        prompt=Prompt(vocabulary.encode("Hello"), Reasoning.OFF, question=""),
        spec=ReplySpec(model.format, text=rule, is_continued=True, knows_tools=False),
        sampling=Sampling(temperature=0.0),
        max_tokens=len(text) + 1,
        sources=Sources(texts={Origin.PREDICTION: predicted}) if has_drafts else None,
    )
    try:
        tokens = [token async for output in backend.generate(job) for token in output.tokens]
    except GenerationError:
        return False
    return vocabulary.spell(t for t in tokens if t not in vocabulary.stop_ids) == text.encode()
