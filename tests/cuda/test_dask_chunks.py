"""Dask arrays whose chunks lie on cards, or are sent to one."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longaxis import PCA, lstsq, svd
from longaxis.runners.threads import allowed_threads
from tests.cuda.double import cupy
from tests.cuda.test_results import check_methods, shapes
from tests.support.oracle import check_fit
from tests.support.problems import falling

# Before the double is installed, since Dask registers CuPy's types when it is imported.
da = pytest.importorskip("dask.array")
dask = pytest.importorskip("dask")


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def chunked(X, put):
    array = da.from_array(X, chunks=[-(-n // 2) if n > 100 else n for n in X.shape])
    return array.map_blocks(put, meta=put(X[:0, :0]), name=f"on-{array.name}")


@shapes
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
def test_chunks_on_the_card(machine, shape, solver):
    X = falling(*shape) + 5
    data = chunked(X, cupy.asarray)
    pca = PCA(3, svd_solver=solver).fit(data)
    check_fit(pca, X)
    assert pca.report_.device == "cuda"
    if solver == "auto":
        check_methods(pca, data, X, cupy.ndarray)


@shapes
def test_host_chunks_sent_to_the_card(machine, shape):
    X = falling(*shape).astype(np.float32)
    check_fit(PCA(3, device="cuda:1").fit(chunked(X, np.asarray)), X)
    assert machine.cards[1].peak > machine.cards[0].peak == 0


@shapes
def test_svd_and_lstsq(machine, shape):
    A = falling(*shape) + 1
    data, b = chunked(A, cupy.asarray), np.arange(len(A), dtype=float)
    U, S, Vh = svd(data)
    assert_allclose((U * S) @ Vh, A, atol=1e-9)
    assert_allclose(lstsq(data, b), np.linalg.lstsq(A, b)[0], atol=1e-9)


@pytest.mark.usefixtures("machine", "two_workers")
def test_a_stream_of_host_chunks_at_two_threads_ends():
    X, pca = falling(6000, 128), PCA(3, device="cuda")
    data = da.from_array(X, chunks=(3000, 128))
    # On a thread of its own, so that a deadlock fails the test and does not hang it.
    with dask.config.set(scheduler="threads", num_workers=1):
        caller = threading.Thread(target=pca.partial_fit, args=(data,), daemon=True)
        caller.start()
        caller.join(60)
    assert not caller.is_alive()
    assert allowed_threads() == 2
    check_fit(pca, X)
