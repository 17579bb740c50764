import pytest

from tests.support.live import live


@pytest.fixture(scope="package")
def server(qwen):
    with live(qwen, aliases=["claude-*", "gpt-*", "gemini-*"]) as running:
        yield running


@pytest.fixture(scope="package")
def plain_server(smollm2):
    """Its model does not reason, and its template knows nothing of tools."""
    with live(smollm2, aliases=["*"]) as running:
        yield running
