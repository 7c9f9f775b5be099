import numpy as np
import pytest

from longaxis.backends.cuda import CudaBackend
from tests.cuda import double
from tests.support.places import Place, has_gpu


@pytest.fixture
def machine(monkeypatch):
    if double.raw.COMPILER is None:
        pytest.skip("the double needs a C++ compiler, to run the kernel")
    monkeypatch.setattr("longaxis.backends.cuda.card.TRIED_CARDS", set())
    with double.installed() as machine:
        yield machine
        machine.require_idle()


@pytest.fixture(params=["double", "on_card"])
def backend(request):
    if request.param == "double":
        request.getfixturevalue("machine")
    elif not has_gpu():
        pytest.skip("needs a CUDA card")
    return CudaBackend(None)


@pytest.fixture(params=["on card", "kept", "streamed"])
def route(request, machine, monkeypatch):
    """The ways in which data reaches a card, each in several blocks."""
    monkeypatch.setattr("longaxis.runners.cuda.CudaRunner.block_bytes", 2**14)
    monkeypatch.setattr("longaxis.runners.cuda.CudaRunner.resident_factor", 1)
    if request.param == "on card":
        return Place(request.param, double.cupy.asarray)
    if request.param == "streamed":
        monkeypatch.setattr("longaxis.runners.staging._KEPT_SHARE", 2**60)
    return Place(request.param, np.asarray, "cuda")
