from contextlib import ExitStack

import pytest

from strictcall import Engine
from tests.support.wishes import Unmasked


@pytest.fixture
def replaying(qwen):
    """Makes an engine whose backend ignores the masks, and writes each of `replies` in turn."""

    def engine(*replies):
        backend = Unmasked(qwen, 4096, [[reply] for reply in replies])
        return engines.enter_context(Engine(qwen, backend))

    with ExitStack() as engines:
        yield engine
