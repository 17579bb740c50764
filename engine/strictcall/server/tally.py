"""Sums up all that the engine does for one request, whether or not its reply ever ends."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from strictcall.conversation import Media
from strictcall.engine.work import Metered, on_run

MEDIA_KINDS = ("image", "audio", "video", "other")


class Tally:
    """It only holds the jobs' meters until it is asked, and so costs a chunk nothing."""

    def __init__(self) -> None:
        self.tools = set[str]()  # the names of those that the model was offered
        self._by_prompt = dict[int, list[Metered]]()  # choices share one prompt object

    @contextmanager
    def listening(self) -> Iterator[None]:
        token = on_run.set(self._add)
        try:
            yield
        finally:
            on_run.reset(token)
            # A task that the request started, such as an MCP session, keeps its context for long.
            self._by_prompt.clear()

    def _add(self, meter: Metered) -> None:
        choices = self._by_prompt.setdefault(id(meter.job.prompt), [])
        if not choices:
            self.tools.update(tool.name for tool in meter.job.conversation.tools)
        choices.append(meter)

    def _read(self) -> Iterator[list[Metered]]:
        """For each prompt that the model has read, the choices that got past the queue."""
        for choices in self._by_prompt.values():
            if begun := [meter for meter in choices if meter.work.generated]:
                yield begun

    def prompts(self) -> list[Metered]:
        """The first choice of each, in order."""
        return [choices[0] for choices in self._read()]

    def usage(self) -> Counter[str]:
        """As in a reply's `usage`, where a prompt counts once for all its choices."""
        total = Counter[str]()
        for choices in self._read():
            usages = [meter.usage for meter in choices]
            total["prompt"] += usages[0].prompt_tokens
            total["cached"] += usages[0].cached_tokens
            for usage in usages:
                total["completion"] += usage.completion_tokens
                total["accepted"] += usage.accepted_drafts
                total["rejected"] += usage.rejected_drafts
        return total

    def work(self) -> Counter[str]:
        total = Counter[str]()
        for choices in self._read():
            for meter in choices:
                total.update(vars(meter.work))
        return total

    def media_left_out(self) -> Counter[str]:
        """Each round has those of the rounds before it, so they are not added up."""
        most = Counter[str]()
        for meter in self.prompts():
            most |= Counter(map(_kind, meter.job.left_out))
        return most


def _kind(media: Media) -> str:
    """Its own word is the client's."""
    return next((kind for kind in MEDIA_KINDS if kind in media.kind), "other")
