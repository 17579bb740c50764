"""Guesses a reply's next tokens, for the model to verify in one pass. `drafter.py` is the way in.

A draft never changes the reply: a wrong guess costs only the compute to reject it.

Only a request's sources are imported here, since only the process that drafts may load Numba.
vLLM's CPU worker fails to start if it is loaded first, and a worker imports whatever the user's
script does.
"""

from strictcall_grammars.drafts.question import Question
from strictcall_grammars.drafts.sources import Origin, Sources, Tokens, likely_values, respellings

__all__ = ["Origin", "Question", "Sources", "Tokens", "likely_values", "respellings"]
