"""The family suite's tests of prompts, on every template of the sweep."""

import pytest

from tests.formats import test_history
from tests.support.templates import expecting_failures, model_named, one_template_each, shared_tests

pytestmark = pytest.mark.slow
globals().update(shared_tests(test_history))


_OWN_IDS = "test_ordinary_text_gives_the_templates_own_ids"
_WHOLE_SCHEMA = "test_the_model_sees_each_tool_and_its_whole_schema"
# Where a template's own ways defeat a test.
EXCEPTIONS = {
    (_OWN_IDS, "IFM-K2-Horizon"): "transformers can't run it without a reasoning field",
    (_OWN_IDS, "fireworks-ai-llama-3-firefunction-v2"): "or without `functions`",
    (_OWN_IDS, "meetkai-functionary-medium-v3.1"): "its HTML escapes miss a hidden `<`",
    (_WHOLE_SCHEMA, "meetkai-functionary-medium-v3.1"): "it escapes the schema as HTML",
    (_WHOLE_SCHEMA, "Reka-Edge"): "it escapes all but ASCII",
    ("test_control_tokens_in_any_field_stay_text", "NVIDIA-Nemotron-Nano-v2"): "it deletes /think",
}


expected_failures = expecting_failures(EXCEPTIONS)


def source(model):
    return model.template.source


def pytest_generate_tests(metafunc):
    one_template_each(metafunc, source)


@pytest.fixture(scope="module")
def model(request):
    return model_named(request.param)
