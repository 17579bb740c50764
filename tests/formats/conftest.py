import pytest

from tests.support.families import FAMILIES, model_of


@pytest.fixture(params=FAMILIES, scope="module")
def model(request):
    return model_of(request.param)
