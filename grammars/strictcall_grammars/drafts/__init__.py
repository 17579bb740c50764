"""Guesses a reply's next tokens, for the model to verify in one pass. `drafter.py` is the way in.

A draft never changes the reply: a wrong guess costs only the compute to reject it.

Nothing is imported here, since only the process that drafts may load Numba. vLLM's CPU worker fails
to start if it is loaded first, and a worker imports whatever the user's script does.
"""
