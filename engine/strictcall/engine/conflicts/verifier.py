"""Has the last word on what loose masks let pass.

Such a mask admits more than its schema does, so no departure shows a forbidden value. The call or
answer is therefore held to the end of the reply, and validated there. If it fails, it is taken back
and settled as any other conflict is.
"""

from __future__ import annotations

import asyncio
import json
from dataclasses import replace

from strictcall.conversation import Conflict
from strictcall.engine.conflicts.look import look_back
from strictcall.engine.conflicts.settler import Settled, Settler
from strictcall.engine.conflicts.wording import describe
from strictcall.engine.meter import Meter
from strictcall.engine.outcomes import Declined, Done
from strictcall.engine.reader import ReplyReader
from strictcall.engine.writer import Unverified
from strictcall_grammars.schema.text_input import INPUT
from strictcall_grammars.vocabulary import Vocabulary
from strictcall_grammars.wanted.calls import WantedCall
from strictcall_grammars.wanted.faults import find_faults
from strictcall_grammars.wanted.loose_json import LooseValue, Progress
from strictcall_grammars.wanted.values import loads, value_at


class Verifier:
    """For one reply that has ended. The validator runs in threads, since it may take seconds."""

    def __init__(
        self, reader: ReplyReader, settler: Settler, meter: Meter, vocabulary: Vocabulary
    ) -> None:
        self._reader, self._settler = reader, settler
        self._meter, self._vocabulary = meter, vocabulary
        self.has_cut_call = False

    async def verify(self, done: Done) -> Done | Declined:
        writer = self._reader.writer
        verdicts: dict[tuple[str | None, str], Settled | Declined | Done | None] = {}
        for held in writer.unverified:
            if (key := (held.name, held.text)) not in verdicts:  # a model may repeat a call
                verdicts[key] = await self._verdict(held)
            verdict = verdicts[key]
            if verdict is None or isinstance(verdict, Settled):
                writer.confirm(held, verdict)
                continue
            writer.take_back(held)
            if isinstance(verdict, Declined):
                return verdict
            done, self.has_cut_call = verdict, held.name is not None
        return done

    async def _verdict(self, held: Unverified) -> Settled | Declined | Done | None:
        """None if it is valid as it stands."""
        if held.is_plain_text:
            return await asyncio.to_thread(_of_plain_text, held)
        if not await asyncio.to_thread(held.schema.validator.fault, held.text):
            return None
        call = WantedCall(
            name=held.name, progress=Progress.WHOLE, json=LooseValue(loads(held.text))
        )
        if self._reader.job.sampling.temperature != 0:
            call = await self._firmly_wanted(held, call)
        may_bend = await asyncio.to_thread(self._settler.takes_nearest, call)
        return await self._settler.settle(call, may_bend) or Done(is_cut=True)

    async def _firmly_wanted(self, held: Unverified, sampled: WantedCall) -> WantedCall:
        """A stray sample is no conflict, so the model goes on greedily from the first bad value."""
        reader, vocabulary = self._reader, self._vocabulary
        places = await asyncio.to_thread(self._places, held, sampled)
        if places is None:
            return sampled
        call = await look_back(reader, *places, held.name is None, self._meter, vocabulary)
        return call if call.progress is Progress.WHOLE and call.name == held.name else sampled

    def _places(self, held: Unverified, call: WantedCall) -> tuple[int, int] | None:
        """Where in the reply's bytes the call starts, and its first bad value if that is found."""
        reply = self._vocabulary.spell(self._reader.parser.tokens)
        start: int | None = reply.rfind(held.text.encode())
        if held.name is not None:
            start = self._reader.call_reader.start_of(reply, held.name, call.json.value)
        if start is None or start < 0:
            return None
        values = [
            value_at(call.json.value, f.path) for f in find_faults(held.schema, call.json.value)
        ]
        texts = [value for value in values[:1] if isinstance(value, str)]
        texts += [json.dumps(t, ensure_ascii=only)[1:-1] for t in texts for only in (False, True)]
        found = [at for text in texts if (at := reply.find(text.encode(), start)) >= 0]
        return start, min(found, default=start)


def _of_plain_text(held: Unverified) -> Declined | None:
    """An answer under a grammar has no values that could be mended one by one."""
    for fault in find_faults(held.schema, {INPUT: held.text}):
        conflict = Conflict(
            tool=None,
            pointer="",
            keyword=fault.keyword,
            wanted=held.text,
            outcome="declined",
            message=describe(replace(fault, path=()), held.text),
        )
        return Declined(conflicts=[conflict], call=None)
    return None
