"""Anything with a shape and row slices is read in blocks."""

import threading
import time

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose
from scipy import sparse

from longaxis import PCA
from tests.support import problems
from tests.support.memory import peak_bytes
from tests.support.oracle import check_fit, host


class RowsOnly:
    """The least that is asked of a container, and not safe for threads."""

    def __init__(self, X):
        self._X, self.shape, self._busy = X, X.shape, threading.Lock()

    def __getitem__(self, rows):
        assert 0 <= rows.start <= rows.stop <= self.shape[0]
        assert rows.step is None
        assert self._busy.acquire(blocking=False)
        time.sleep(0)
        self._busy.release()
        return self._X[rows].copy()


class Counting(RowsOnly):
    read = 0

    def __getitem__(self, rows):
        part = super().__getitem__(rows)
        self.read += rows.stop - rows.start
        return part


STORES = ["rows only", "safetensors", "safetensors of torch", "SciPy's netCDF", "netCDF4", "xarray"]


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    def write(X):
        path, name = tmp_path / "X", request.param
        if name == "rows only":
            return RowsOnly(X)
        if name.startswith("safetensors"):
            pytest.importorskip("safetensors.numpy").save_file({"X": np.ascontiguousarray(X)}, path)
            library = pytest.importorskip("torch" if "torch" in name else "numpy").__name__
            return pytest.importorskip("safetensors").safe_open(path, library).get_slice("X")
        with scipy.io.netcdf_file(path, "w") as file:
            axes = [f"axis{i}" for i in range(X.ndim)]
            for axis, length in zip(axes, X.shape, strict=True):
                file.createDimension(axis, length)
            file.createVariable("X", X.dtype, axes)[:] = X
        if name == "xarray":
            file = pytest.importorskip("xarray").open_dataset(path)
        elif name == "netCDF4":
            file = pytest.importorskip("netCDF4").Dataset(path)
        else:
            file = scipy.io.netcdf_file(path, mmap=False)
        request.addfinalizer(file.close)
        return file["X"] if name == "xarray" else file.variables["X"]

    return write


pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")


@pytest.mark.usefixtures("two_workers")
@pytest.mark.parametrize("shape", [(5000, 20), (20, 5000)], ids=["tall", "wide"])
def test_fit_and_transform(store, shape):
    X = problems.conditioned(*shape, 1e9) + 4
    stored = store(X)
    pca = PCA(memory_limit="1500kB").fit(stored)
    check_fit(pca, X)
    assert_allclose(host(pca.transform(stored)), pca.transform(X), atol=1e-13)


@pytest.mark.usefixtures("two_workers")
@pytest.mark.parametrize("shape", [(100_000, 50), (400, 12_500)], ids=["tall", "wide"])
def test_never_read_whole(store, shape):
    X = np.random.default_rng(0).random(shape)
    stored, pca = store(X), PCA(2, memory_limit="10MB").fit(X)
    assert peak_bytes(lambda: pca.fit_transform(stored)) < 10e6 + 16 * sum(shape)


def test_leading_axes(store):
    X = np.random.default_rng(0).random((3, 7, 900, 10))
    pca = PCA(2, memory_limit="300kB").fit(X[0, 0])
    if not isinstance(stored := store(X), RowsOnly):
        assert_allclose(host(pca.transform(stored)), pca.transform(X), atol=1e-14)
    assert pca.transform(X).shape == (3, 7, 900, 2)


def test_bfloat16_weights(tmp_path):
    torch = pytest.importorskip("torch")
    X = torch.tensor(problems.falling(300, 8)).bfloat16().contiguous()
    pytest.importorskip("safetensors.torch").save_file({"X": X}, tmp_path / "X")
    stored = pytest.importorskip("safetensors").safe_open(tmp_path / "X", "torch").get_slice("X")
    pca = PCA(3).fit(stored)
    assert pca.components_.dtype == torch.float32
    check_fit(pca, X.double().numpy())


def test_a_column_that_is_masked_in_every_slice(tmp_path):
    X = np.ma.array(problems.falling(60, 5), mask=np.tile(np.arange(5) == 1, (60, 1)))
    pca = PCA(2).fit(RowsOnly(X))
    assert_allclose(pca.transform(RowsOnly(X)), PCA(2).fit_transform(X), atol=1e-12)
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "X", "w") as file:
        dims = [file.createDimension(*pair) for pair in zip("tyx", (6, 10, 5), strict=True)]
        cube = file.createVariable("X", "f8", dims)
        cube[:] = X.reshape(6, 10, 5)
        assert_allclose(pca.transform(cube).reshape(60, 2), pca.transform(X), atol=1e-12)
    X[30, 1] = 1
    with pytest.raises(ValueError, match=r"Column 1 .* in some rows only"):
        pca.fit(RowsOnly(X))


def test_masked_slices_have_gaps():
    X = np.ma.array(problems.falling(300, 5))
    X[200, 3] = np.ma.masked
    with pytest.raises(ValueError, match="in 1 entry"):
        PCA().fit(RowsOnly(X))
    pca = PCA(2, missing="impute").fit(RowsOnly(X))
    assert_allclose(pca.components_, PCA(2, missing="impute").fit(X).components_, atol=1e-7)


def test_slices_that_break_their_promise():
    short = RowsOnly(problems.falling(300, 5))
    short.shape = (400, 5)
    with pytest.raises(ValueError, match="shape that X declares"):
        PCA().fit(short)

    class Changing(RowsOnly):
        def __getitem__(self, rows):
            return self._X[rows].astype("float32" if rows.stop == 1 else "float64")

    with pytest.raises(ValueError, match="float32 for its first row, and float64"):
        PCA().fit(Changing(problems.falling(300, 5)))


def counts(rows, width, density=0.1):
    X = sparse.random_array((rows, width), density=density, format="csr", rng=0)
    return sparse.csr_array(X * np.geomspace(30, 1, width))


@pytest.mark.usefixtures("two_workers")
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize("shape", [(4000, 60), (60, 4000)], ids=["tall", "wide"])
@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.usefixtures("with_kernels")
def test_sparse_slices(shape, solver, is_held, monkeypatch):
    monkeypatch.setattr("longaxis.tables.sparse_file_table._HELD_BYTES", 2**29 * is_held)
    X = counts(*shape)
    pca = PCA(4, svd_solver=solver, scale=True)
    assert_allclose(pca.fit_transform(RowsOnly(X)), pca.transform(X), atol=1e-11)
    check_fit(pca, X)


@pytest.mark.usefixtures("two_workers")
@pytest.mark.parametrize("shape", [(20_000, 60), (600, 4000)], ids=["tall", "wide"])
def test_a_mask_of_sparse_columns_costs_one_reading(shape):
    X, mask = counts(*shape).astype("float32"), np.arange(shape[1]) % 4 == 0
    weights, pca = np.arange(shape[0]) % 3, PCA(4, column_weight=mask, whiten=True)
    scores = pca.fit_transform(stored := Counting(X), sample_weight=weights)
    assert shape[0] <= stored.read < shape[0] + 200
    assert_allclose(scores, pca.transform(X), atol=1e-4)
    assert_allclose(pca.mean_, np.average(X.toarray(), axis=0, weights=weights), rtol=1e-6)
    expected = pca.fit_transform(RowsOnly(X))
    X.data[np.flatnonzero(X.indices == 1)[0]] = np.nan
    assert_allclose(pca.fit_transform(RowsOnly(X)), expected, atol=1e-4)


def test_a_held_sparse_matrix_is_read_once_for_both_axes():
    X = counts(600, 4000)
    stored = Counting(X)
    assert_allclose(PCA(4).fit_transform(stored), PCA(4).fit_transform(X), atol=1e-6)
    assert 600 <= stored.read < 800
