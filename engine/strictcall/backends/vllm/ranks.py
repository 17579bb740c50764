"""Keeps all of a reply's generations on the data-parallel rank that has its cache."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

from strictcall.backends.base import Placement


class Ranks:
    """vLLM's balancer places a reply's first generation. It tells nobody where, so this listens."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._unplaced: WeakValueDictionary[str, Placement] = WeakValueDictionary()
        self._choose: Any = getattr(client, "get_core_engine_for_request", None)
        if self._choose:
            client.get_core_engine_for_request = self._place

    def of(self, request_id: str, placement: Placement) -> int | None:
        """None leaves the choice to vLLM."""
        if placement.rank is None and self._choose and len(self._client.core_engines) > 1:
            self._unplaced[request_id] = placement
        return placement.rank

    def _place(self, request: Any) -> Any:
        engine = self._choose(request)
        if placement := self._unplaced.pop(request.external_req_id, None):
            placement.rank = self._client.core_engines.index(engine)
        return engine
