import numpy as np
import pytest

from longaxis.backends.threads import blas_limit
from tests.cuda import double
from tests.support.places import Place


@pytest.fixture
def machine():
    # On matrices this small, BLAS threads only get in each other's way.
    with double.installed() as machine, blas_limit(1):
        yield machine
        machine.require_idle()


@pytest.fixture(params=["on card", "kept", "streamed"])
def route(request, machine, monkeypatch):
    """The ways in which data reaches a card, each in several blocks."""
    monkeypatch.setattr("longaxis.backends.cuda.CudaBackend.block_bytes", 2**14)
    if request.param == "on card":
        return Place(request.param, double.cupy.asarray)
    if request.param == "streamed":
        monkeypatch.setattr("longaxis.backends.staging._KEPT_SHARE", 2**60)
    return Place(request.param, np.asarray, "cuda")
