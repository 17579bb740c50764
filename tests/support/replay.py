"""Replays recorded conversations turn by turn through the real app, and counts the cache's misses.

    python -m tests.support.replay [--turns N] [--family NAME] FILE...

The scripted model writes each recorded reply in its family's syntax, with the arguments spelled as
they were recorded. The client sends back what it got, as one with maps for objects would: with
keys sorted and no spaces, and with its tools in a new order each time.
"""

import argparse
import json
import random
import re
from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path

from openai import OpenAI

from strictcall.backends.base import Output
from strictcall.model.prompt.hiding import well_formed
from strictcall_bench.drafts.turns import read_requests
from strictcall_bench.tables import table
from strictcall_grammars.spec import Reasoning
from tests.support.families import FAMILIES, model_of
from tests.support.live import live
from tests.support.served import KEY, NAME

BLOCK = 16


def shared(first, second):
    """The length of their common start."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))


def written(model, job, message):
    """`message` as the model's reply to `job`. It numbers its calls on from the history's."""
    form, text = model.format, (message.get("content") or "").strip()
    thought, (opener, closer) = (message.get("reasoning_content") or "").strip(), form.reasoning
    reply = thought + closer if job.start.reasoning is Reasoning.OPEN else ""
    if thought and job.start.reasoning is Reasoning.OPTIONAL:
        reply = opener + thought + closer
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    if not functions:
        return reply + form.text[0].replace("$text", text)
    if text and form.preamble:
        reply += form.preamble.replace("$text", text)
    elif text and form.block_separator is not None:
        reply += text + form.block_separator
    if form.call_separator is None and form.block_separator is None:
        functions = functions[:1]
    numbers = count(sum(len(one.tool_calls) for one in job.conversation.messages))
    form = replace(form, call=(re.sub(r"\$index|\$id", "\0", form.call[0]),))
    calls = form.write([(one["name"], one["arguments"] or "{}") for one in functions])
    number = "call{:05}" if "$id" in model.format.call[0] else "{}"
    return reply + re.sub("\0", lambda _: number.format(next(numbers)), calls)


class Replay:
    """Its model writes each reply at once, since masks and drafts have no part in a prompt."""

    def __init__(self, server):
        self._model = server.model
        self._client = OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0)
        self._recorded, self._generations = None, []
        server.backend.generate = self._at_once

    async def _at_once(self, job):
        vocabulary = self._model.vocabulary
        is_first = not job.continues_reply
        text = written(self._model, job, self._recorded) if is_first else ""
        tokens = vocabulary.encode_marked(well_formed(text))
        self._generations.append((job.ids, tokens))
        if is_first:
            yield Output([*tokens, min(vocabulary.stop_ids)], finish="stop")
        else:  # the recorded reply breaks its schema or the format
            yield Output((), finish="length")

    def turns(self, request, salt):
        """For each turn but the first: what it follows, the tokens that the last prompt and its
        reply held, and how many of those its prompt starts with."""
        messages, ids, held, tools = [], {}, None, list(request["tools"])
        for recorded in request["messages"]:
            if recorded["role"] == "tool":
                if call_id := ids.get(recorded["tool_call_id"]):
                    messages.append(recorded | {"tool_call_id": call_id})
            elif recorded["role"] != "assistant":
                messages.append(recorded)
            elif messages[-1]["role"] != "assistant":
                random.Random(len(messages)).shuffle(tools)
                message = self._ask(messages, tools, recorded, salt)
                prompt, reply = self._generations[0]
                if held:
                    kind = "result" if messages[-1]["role"] == "tool" else "question"
                    yield kind, len(held), shared(held, prompt)
                held = [*prompt, *reply] if len(self._generations) == 1 else None
                pairs = zip(recorded.get("tool_calls") or (), message["tool_calls"], strict=False)
                ids = {old["id"]: new["id"] for old, new in pairs}
                messages.append(message)

    def _ask(self, messages, tools, recorded, salt):
        self._recorded, self._generations = recorded, []
        body = {"model": NAME, "messages": messages, "tools": tools, "cache_salt": salt}
        message = self._client.post("/chat/completions", body=body, cast_to=object)
        message = message["choices"][0]["message"]
        for call in message.setdefault("tool_calls", []):
            arguments = json.loads(call["function"]["arguments"])
            spelled = json.dumps(arguments, sort_keys=True, separators=(",", ":"))
            call["function"]["arguments"] = spelled
        return message


def row(family, requests, most_turns):
    totals = Counter()
    with live(model_of(family), 1 << 20) as server:
        replay = Replay(server)
        for salt, request in enumerate(requests):
            turns = zip(range(most_turns), replay.turns(request, str(salt)), strict=False)
            for _, (kind, held, kept) in turns:
                is_whole = kept // BLOCK == held // BLOCK
                totals.update({kind: 1, (kind, "whole"): is_whole, "held": held, "kept": kept})
    shares = (f"{totals[kind, 'whole']} of {totals[kind]}" for kind in ("result", "question"))
    return [family, *shares, f"{totals['kept'] / totals['held']:.1%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--turns", type=int, default=12, help="of each conversation")
    parser.add_argument("--family", action="append", choices=FAMILIES)
    options = parser.parse_args()
    requests = [request for file in options.files for request, _ in read_requests(file)]
    rows = [row(family, requests, options.turns) for family in options.family or FAMILIES]
    print(table(["Format", "Whole hits after a result", "After a question", "Tokens kept"], rows))


if __name__ == "__main__":
    main()
