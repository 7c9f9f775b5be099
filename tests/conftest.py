"""One `place` fixture runs a test on every backend."""

import os

# SciPy reads this when it is imported, and scikit-learn's array-API checks skip without it.
os.environ.setdefault("SCIPY_ARRAY_API", "1")

import pytest

from tests.support.places import PLACES, skip_unless_present


@pytest.fixture(params=PLACES)
def place(request, monkeypatch):
    return skip_unless_present(request.param, monkeypatch)
