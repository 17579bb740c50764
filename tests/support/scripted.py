"""Lets a test dictate what a served model wants to write, on either real backend.

A script travels in the prompt. It replaces the network's logits for as long as the reply follows
it, and everything after the logits is the product's: masks, drafts, sampling and parsing. Every
forward pass is appended to the file named by TRACE, with the prompts that start in it.

`python -m tests.support.scripted serve ...` is `strictcall serve ...` with these hooks.
"""

import base64
import json
import os
import re

from tests.support.v2_runner import interpret_triton

TRACE = "STRICTCALL_TEST_TRACE"
_STRENGTH = 200.0


def script_message(steps, afterwards=()):
    """Each step is a token id, or (id, logit) pairs. Where a step is masked or past, it wants
    the first of `afterwards` that it may have."""
    payload = base64.b64encode(json.dumps([steps, afterwards], separators=(",", ":")).encode())
    return f"script({payload.decode()})"


def read_script(tokenizer, prompt):
    text = tokenizer.decode(prompt)
    found = re.findall(r"script\(([\w+/=]+)\)", text)
    if not found:
        return None
    steps, afterwards = json.loads(base64.b64decode(found[-1]))
    # After a rewind, the prompt ends in the start of the reply.
    done = next((n for n in range(len(steps), 1, -1) if list(prompt[-n:]) == steps[:n]), 0)
    is_plain = steps and all(isinstance(step, int) for step in steps)
    if is_plain and tokenizer.decode(steps) in text.rpartition(found[-1])[2]:
        done = len(steps)
    return steps[done:], afterwards


def steer(row, script, generated):
    if script is None:
        return
    steps, afterwards = script
    for rank, token in enumerate(afterwards, 2):
        row[token] = _STRENGTH - 15 * rank
    options = [dict(step) if isinstance(step, list) else {step: 0} for step in steps]
    on_script = all(token in wanted for token, wanted in zip(generated, options, strict=False))
    if on_script and len(generated) < len(options):
        for token, logit in options[len(generated)].items():
            row[token] = _STRENGTH + logit


def trace(new_prompts):
    with open(os.environ[TRACE], "a") as file:
        print(json.dumps(new_prompts), file=file)


def script_transformers(backend, tokenizer, on_pass=trace):
    network, passes = backend._network, backend._passes
    logits, current = network.logits, {}

    def scripted_passes(job):
        prompt = job.ids
        current.update(start=len(prompt), script=read_script(tokenizer, prompt), new=[prompt])
        yield from passes(job)

    def scripted_logits(tokens, count):
        on_pass(current.pop("new", []))
        rows = logits(tokens, count).clone()
        for index, row in enumerate(rows):
            steer(
                row, current["script"], tokens[current["start"] : len(tokens) - count + index + 1]
            )
        return rows

    network.logits, backend._passes = scripted_logits, scripted_passes
    return backend


# vLLM's processes import this module again, under the second name.
if __name__ in ("__main__", "__mp_main__") and os.environ.get("TRITON_INTERPRET"):
    interpret_triton()

if __name__ == "__main__":
    from strictcall.backends.embedded.backend import TransformersBackend
    from strictcall.cli.main import app

    load = TransformersBackend.load
    TransformersBackend.load = lambda model, config: script_transformers(
        load(model, config), model.tokenizer
    )
    app()
