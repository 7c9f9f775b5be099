"""Arrays on disk are read in blocks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longaxis import PCA
from tests.support import problems
from tests.support.memory import peak_bytes
from tests.support.oracle import check_fit


@pytest.fixture(params=["memmap", "hdf5", "hdf5 in chunks", "zarr"])
def store(request, tmp_path):
    def write(X):
        chunks = (min(len(X), 700), min(X.shape[1], 700))
        if request.param == "memmap":
            np.save(tmp_path / "X.npy", X)
            return np.load(tmp_path / "X.npy", mmap_mode="r")
        if request.param == "zarr":
            return pytest.importorskip("zarr").create_array(tmp_path / "X", data=X, chunks=chunks)
        file = pytest.importorskip("h5py").File(tmp_path / "X.h5", "w")
        request.addfinalizer(file.close)
        return file.create_dataset(
            "X", data=X, chunks=chunks if "chunks" in request.param else None
        )

    return write


@pytest.mark.parametrize("shape", [(5000, 20), (20, 5000)], ids=["tall", "wide"])
def test_fit_and_transform(store, shape):
    X = problems.conditioned(*shape, 1e9) + 4
    stored = store(X)
    pca = PCA(memory_limit="1500kB").fit(stored)
    check_fit(pca, X)
    assert type(pca.transform(stored)) is np.ndarray
    assert_allclose(pca.transform(stored), pca.transform(X), atol=1e-13)


@pytest.mark.usefixtures("two_workers")
def test_never_read_whole(store):
    X = np.random.default_rng(0).random((100_000, 50))
    stored = store(X)
    assert peak_bytes(lambda: PCA(2, memory_limit="4MB").fit_transform(stored)) < X.nbytes / 4


@pytest.mark.usefixtures("two_workers")
def test_more_than_two_to_the_31_entries(tmp_path):
    # A file with holes: only the rows that are written take space.
    rows = 2**28 + 5
    X = np.memmap(tmp_path / "X", np.uint8, "w+", shape=(rows, 8))
    X[-1, 0], X[0, 1] = 200, 100
    pca = PCA(2).fit(X)
    assert pca.n_samples_ == rows
    assert_allclose(pca.mean_[:2], np.array([200, 100]) / rows, rtol=1e-12)
    assert_allclose(pca.explained_variance_, np.array([200, 100]) ** 2 / rows, rtol=1e-8)
