import pytest

from tests.support.logs import logged_errors
from tests.support.served import serve

SERVERS = [
    (backend, family) for backend in ("transformers", "vllm") for family in ("qwen", "smollm2")
]


@pytest.fixture(scope="package", params=SERVERS, ids="-".join)
def served(request, tiny_folders, tmp_path_factory):
    """Every test in this folder runs on each backend, in each format, one server at a time."""
    backend, family = request.param
    # A small batch makes vLLM read prompts in chunks.
    flags = ["--engine-arg=max-num-batched-tokens=512"] if backend == "vllm" else []
    folder = tmp_path_factory.mktemp("server")
    with serve(tiny_folders[family], backend, folder, "--dtype=float32", *flags) as server:
        yield server
        assert server.http.get("/health").is_success
        assert not logged_errors(server.log)


def pytest_collection_modifyitems(items):
    """A test marked with a family runs only on that family's servers. Those of the protocol run
    once on each backend and once in each format."""

    def applies(item):
        server = item.callspec.params.get("served") if hasattr(item, "callspec") else None
        if marker := item.get_closest_marker("family"):
            return marker.args[0] == server[1]
        is_protocol = item.path.name in ("test_chat.py", "test_refusals.py")
        return not is_protocol or server in [("transformers", "qwen"), ("vllm", "smollm2")]

    items[:] = filter(applies, items)
