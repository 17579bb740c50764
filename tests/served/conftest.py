import pytest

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
        assert "The validator caught" not in server.log
        assert "Traceback" not in server.log


def pytest_collection_modifyitems(items):
    """A test marked with a family runs only on that family's servers."""

    def applies(item):
        marker = item.get_closest_marker("family")
        return marker is None or marker.args[0] == item.callspec.params["served"][1]

    items[:] = filter(applies, items)
