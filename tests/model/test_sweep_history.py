"""The family suite's tests of prompts, on every template of the sweep."""

import pytest

from tests.formats import test_history
from tests.support.templates import model_named, one_template_each, shared_tests

pytestmark = pytest.mark.slow
globals().update(shared_tests(test_history))


def source(model):
    return model.template.source


def pytest_generate_tests(metafunc):
    one_template_each(metafunc, source)


@pytest.fixture(scope="module")
def model(request):
    return model_named(request.param)
