"""Each key has its own session with a server."""

import asyncio
import sys
from unittest.mock import AsyncMock

import psutil
import pytest

from strictcall.errors import OverloadedError
from strictcall.tool_loop.mcp.config import McpConfig
from strictcall.tool_loop.mcp.executor import Executor
from tests.support import old_mcp_server
from tests.support.served import KEY


def test_one_key_does_not_read_anothers_notes(site):
    def note(secret, text):
        site.server.wants(("local__note", {"text": text}))
        return site.respond(secret=secret).output[1].output

    note(KEY, "A's secret")
    assert "secret" not in note("other", "")
    assert "A's secret" in note(KEY, "")
    assert site.server.metric("strictcall_mcp_sessions") >= 2


@pytest.fixture
def with_executor(tmp_path):
    """Runs `work` with an executor, and a function that gives the process of an owner's session."""

    def run(work, shared=False, **limits):
        arguments = [old_mcp_server.__file__, str(tmp_path / "starts")]
        server = {"command": sys.executable, "args": arguments, "allow": ["pid"], "shared": shared}
        executor = Executor(McpConfig(mcpServers={"old": server}, limits=limits))

        async def pid(owner):
            (tool,) = (await executor.list_tools(owner, "old")).tools
            return int((await executor.execute(owner, owner, tool, "{}", 60, AsyncMock())).text)

        async def main():
            try:
                async with asyncio.timeout(60):
                    await work(executor, pid)
            finally:
                await executor.close()

        asyncio.run(main())
        starts = list(map(int, (tmp_path / "starts").read_text().split()))
        assert not any(map(psutil.pid_exists, starts))
        return starts

    return run


async def ended(pid):
    while psutil.pid_exists(pid):
        await asyncio.sleep(0.01)


def test_a_shared_server_has_one_session(with_executor):
    async def work(_, pid):
        assert await pid("a") == await pid("b")

    with_executor(work, shared=True, maxSessions=1)


def test_the_least_recently_used_session_makes_room_unless_a_request_holds_it(with_executor):
    async def work(executor, pid):
        first, second = await pid("a"), await pid("b")
        await pid("a")
        await pid("c")
        await ended(second)
        with executor.holding("a", ["old"]), executor.holding("c", ["old"]):
            with pytest.raises(OverloadedError, match="limit of 2 sessions"):
                await pid("b")
            assert await pid("a") == first

    with_executor(work, maxSessions=2)


def test_an_idle_session_is_closed_and_one_between_rounds_is_not(with_executor):
    async def work(executor, pid):
        with executor.holding("a", ["old"]):
            first = await pid("a")
            await ended(await pid("b"))
            assert await pid("a") == first
        await ended(first)
        assert not executor.session_count()
        assert await pid("a") != first

    with_executor(work, idleSeconds=0.05)


def test_a_server_that_dies_of_the_first_question_is_asked_it_only_once(with_executor):
    async def work(_, pid):
        assert len({await pid(owner) for owner in "abc"}) == 3

    assert len(with_executor(work)) == 4
