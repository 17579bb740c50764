import gc
import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from strictcall.model.files import load_model
from tests.support.models import qwen_tokenizer, save_random_model, smollm2_tokenizer

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
if "EXAMPLES_SCALE" not in os.environ:
    # Hypothesis also draws literals from the modules that are loaded, which differ between runs.
    providers._get_local_constants = lambda: providers._local_constants

# Each collection would walk the tables of many vocabularies, for a tenth of the whole time.
gc.set_threshold(50_000)

STARTS_A_SERVER = "e2e"
collect_ignore = ["cuda"]  # for `make test-cuda`, which has environments of its own


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process runs all of these, so that there is one model server at a time."""
    for item in items:
        if STARTS_A_SERVER in item.path.parts[-3:]:
            item.add_marker(pytest.mark.xdist_group("servers"))


def favour(text):
    """Left alone, random weights would almost never open a call or close a string."""
    if text in ("<tool_call>", "</think>", "<|im_end|>"):
        return 11
    if text in ("<think>", "</tool_call>"):
        return 9
    return 5 if '"' in text else 3 if text.strip()[:1] in ("]", "}", ",") else 0


@pytest.fixture(scope="session")
def tiny_folders(tmp_path_factory):
    """A random-weight model for each family, with its real vocabulary and chat template."""
    return {
        family: save_random_model(tmp_path_factory.mktemp(family), tokenizer(), favour)
        for family, tokenizer in [("qwen", qwen_tokenizer), ("smollm2", smollm2_tokenizer)]
    }


@pytest.fixture(scope="session")
def qwen(tiny_folders):
    return load_model(str(tiny_folders["qwen"]))


@pytest.fixture(scope="session")
def smollm2(tiny_folders):
    return load_model(str(tiny_folders["smollm2"]))


@pytest.fixture(params=["qwen", "smollm2"])
def model(request):
    return request.getfixturevalue(request.param)
