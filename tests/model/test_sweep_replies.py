"""The family suite's tests of replies, once for each format that only the sweep has.

A template reaches the masks and the parser through nothing but its format.
"""

import pytest

from tests.formats import (
    test_answers,
    test_calls,
    test_conflicts,
    test_drafts,
    test_eager,
    test_misplaced_calls,
    test_steering,
    test_text,
)
from tests.support.templates import expecting_failures, model_named, one_template_each, shared_tests

pytestmark = pytest.mark.slow
globals().update(shared_tests(test_answers, test_calls, test_conflicts, test_drafts))
globals().update(shared_tests(test_eager, test_misplaced_calls, test_steering, test_text))


parallel = test_conflicts.parallel
_LING = "inclusionai-ling-3.0-flash"
_NO_SHARED_START = "it spaces a last argument otherwise, so the script has no wish to go on with"
expected_failures = expecting_failures(
    {
        ("test_random_walks_make_only_valid_calls", "ByteDance-Seed-OSS"): (
            "one tool's walks meet four false closings, where the test allows three"
        ),
        ("test_a_wrong_key_never_spills_into_a_string", _LING): _NO_SHARED_START,
        ("test_a_string_is_not_filled_with_markup", _LING): _NO_SHARED_START,
    }
)


def derived_format(model):
    return model.format if model.format.name == "derived" else None


def pytest_generate_tests(metafunc):
    one_template_each(metafunc, derived_format)


@pytest.fixture(scope="module")
def model(request):
    return model_named(request.param)
