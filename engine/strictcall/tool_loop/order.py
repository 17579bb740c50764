"""Keeps the calls of one turn in the order in which the model made them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import groupby

from strictcall.conversation import ToolCall
from strictcall.tool_loop.offer import Offer


class Step(IntEnum):
    """What becomes of a call, in the order of when it would then take effect."""

    RUN = 0  # here and now
    DELIVER = 1  # at the client, once it has this reply
    ASK = 2  # here, in the request that approves it
    PUT_OFF = 3  # only if the model makes it again


class Order:
    """A call that would take effect sooner than one before it is put off, and so is the rest.

    In [backup, delete], where only backup needs approval, delete must not run now. Nor may it run
    unseen later, since the user may refuse the backup. So the model is told that it did not run.
    """

    def __init__(self, offer: Offer, are_approved: bool = False) -> None:
        self._offer, self._are_approved = offer, are_approved
        self._latest = Step.RUN
        self.asks_client = False  # it has a call to run or to approve
        self.withheld: list[ToolCall] = []  # the client's calls that were put off

    def batches(self, calls: Sequence[ToolCall]) -> Iterator[list[ToolCall]]:
        """Each must end before the next begins. Only neighbours that just read share one."""
        for only_read, neighbours in groupby(calls, self._only_reads):
            batch = list(neighbours)
            yield from [batch] if only_read else ([call] for call in batch)

    def _only_reads(self, call: ToolCall) -> bool:
        if offered := self._offer.mcp_tools.get(call.name):
            return offered.tool.is_read_only and self._wanted(call) is Step.RUN
        return call.name in self._offer.builtins

    def step(self, call: ToolCall) -> Step:
        """To be asked once for each call, in their order."""
        if call.name in self._offer.builtins:  # no other call can change what they read
            return Step.RUN
        wanted = self._wanted(call)
        self._latest = wanted if wanted >= self._latest else Step.PUT_OFF
        self.asks_client |= self._latest in (Step.DELIVER, Step.ASK)
        if (wanted, self._latest) == (Step.DELIVER, Step.PUT_OFF):
            self.withheld.append(call)
        return self._latest

    def put_off_the_rest(self) -> None:
        self._latest = Step.PUT_OFF

    def _wanted(self, call: ToolCall) -> Step:
        if not self._offer.runs_here(call.name):
            return Step.DELIVER
        is_asked = self._offer.needs_approval(call.name) and not self._are_approved
        return Step.ASK if is_asked else Step.RUN
