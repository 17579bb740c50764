import pytest

from strictcall_emulator.servers import Machine
from tests.support.models import qwen_tokenizer


@pytest.fixture(scope="session")
def tokenizer():
    return qwen_tokenizer()


@pytest.fixture(scope="session")
def folder(request):
    """The same in every run, since vLLM keys what it has compiled by the model's path."""
    return request.config.cache.mkdir("emulator")


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("machine"))
