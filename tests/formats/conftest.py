import pytest

from tests.support.families import EACH_FAMILY, model_of


@pytest.fixture(params=EACH_FAMILY, scope="module")
def model(request):
    return model_of(request.param)
