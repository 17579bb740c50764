import os

import pytest

from tests.support.families import EACH_FAMILY, model_of
from tests.support.templates import model_named

# `TEMPLATES=name,name` runs the suite on those chat templates, in place of the families' own.
TEMPLATES = [name for name in os.environ.get("TEMPLATES", "").split(",") if name]


@pytest.fixture(params=TEMPLATES or EACH_FAMILY, scope="module")
def model(request):
    return model_named(request.param) if TEMPLATES else model_of(request.param)
