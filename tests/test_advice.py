"""The code that an error gives between backticks is run, on the input that caused it."""

import re

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import longaxis
from longaxis import PCA
from tests.support import problems
from tests.support.oracle import check_fit, host

need = pytest.importorskip
FRAMES = ("pandas", "polars", "pyarrow")


def remedies(call, X, **names):
    with pytest.raises((TypeError, ValueError)) as caught:
        call(X)
    scope = {"X": X, "numpy": np, "scipy": scipy, "longaxis": longaxis, **names}
    return [eval(code, scope) for code in re.findall(r"`([^`]+)`", str(caught.value))]


def values(X):
    """As longaxis reads them."""
    width = X.shape[1]
    identity = PCA()
    identity.components_, identity.mean_ = np.eye(width), 0
    if hasattr(X, "columns") and isinstance(X.columns[0], str):
        identity.feature_names_in_ = list(X.columns)
    return host(identity.transform(X))


def in_safetensors(X, folder):
    need("safetensors.numpy").save_file({"X": X}, folder / "X")
    return need("safetensors").safe_open(folder / "X", "numpy").get_slice("X")


ARRAYS = {
    "NumPy": lambda X, _: X,
    "list": lambda X, _: X.tolist(),
    "masked": lambda X, _: np.ma.array(X),
    "sparse": lambda X, _: sparse.coo_array(X),
    "strict": lambda X, _: need("array_api_strict").asarray(X),
    "torch": lambda X, _: need("torch").tensor(X),
    "JAX": lambda X, _: need("jax.numpy").asarray(X),
    "Dask": lambda X, _: need("dask.array").from_array(X, 2),
    "xarray": lambda X, _: need("xarray").DataArray(X, dims=["sample", *"abc"][: X.ndim]),
    "Zarr": lambda X, folder: need("zarr").create_array(folder / "X", data=X),
    "safetensors": in_safetensors,
}
VECTORS = {
    "pandas": lambda X, _: need("pandas").Series(X),
    "pandas index": lambda X, _: need("pandas").Index(X),
    "Polars": lambda X, _: need("polars").Series(X),
    "Arrow": lambda X, _: need("pyarrow").array(X),
    "Arrow chunks": lambda X, _: need("pyarrow").chunked_array([X]),
    "tuple": lambda X, _: tuple(X),
}


@pytest.mark.parametrize("name", ARRAYS | VECTORS)
def test_one_axis(name, tmp_path):
    X = np.array([3.0, 1, 4, 1, 5])
    column, row = remedies(PCA().fit, (ARRAYS | VECTORS)[name](X, tmp_path))
    assert_array_equal(values(column), X[:, None])
    assert_array_equal(values(row), X[None])


@pytest.mark.parametrize("shape", [(6, 5, 4), (3, 2, 5, 4)], ids=str)
@pytest.mark.parametrize("name", ARRAYS)
def test_images_tokens_or_a_stack(name, shape, tmp_path):
    X = np.random.default_rng(0).integers(99, size=shape).astype(float)
    given = ARRAYS[name](X, tmp_path)
    with pytest.raises(ValueError, match=r"(?s)as images.*as tokens.*as a stack of 5 x 4"):
        PCA().fit_transform(given)
    images, tokens, stack = remedies(PCA().fit, given)
    assert_array_equal(values(images), X.reshape(len(X), -1))
    assert_array_equal(values(tokens), X.reshape(-1, 4))
    assert_allclose(host(stack.mean), X.mean(axis=-2), rtol=1e-6)


@pytest.fixture
def labelled():
    torch, X = need("torch"), problems.falling(40, 5)
    return X, torch.utils.data.TensorDataset(torch.tensor(X), torch.arange(40))


def test_a_loader_of_pairs(labelled):
    X, dataset = labelled
    loader = need("torch").utils.data.DataLoader(dataset, 16)
    check_fit(PCA(2).fit(remedies(PCA().fit, loader)[1]), X)
    for call in (lambda X: PCA().fit(iter(X)), lambda X: PCA().fit(list(X))):
        (batches,) = remedies(call, loader)
        check_fit(PCA(2).fit(batches), X)
    (first,) = remedies(PCA().partial_fit, next(iter(loader)))
    assert_array_equal(first, X[:16])


def test_other_loaders():
    data, X = need("torch").utils.data, need("torch").tensor(problems.falling(40, 5))
    check_fit(PCA(2).fit(remedies(PCA().fit, data.DataLoader(X, 16))[0]), X.numpy())
    datasets = [data.TensorDataset(X), data.TensorDataset(X, X), data.StackDataset(y=X[:, 0], x=X)]
    for dataset in datasets:
        (batches,) = remedies(lambda X: PCA().fit(iter(X)), data.DataLoader(dataset, 16))
        check_fit(PCA(2).fit(batches), X.numpy())


def test_a_loader_of_images():
    X = problems.falling(160, 6).reshape(40, 4, 6)
    loader = need("torch").utils.data.DataLoader(need("torch").tensor(X), 16)
    images, tokens, stacks = remedies(lambda X: PCA().fit(iter(X)), loader)
    check_fit(PCA(2).fit(images), X.reshape(40, -1))
    check_fit(PCA(2).fit(tokens), X.reshape(-1, 6))
    assert_allclose(np.vstack([host(stack.mean) for stack in stacks]), X.mean(axis=1))


def test_an_iterator_of_rows():
    X = problems.falling(40, 5)
    check_fit(PCA(2).fit(remedies(lambda X: PCA().fit(iter(X)), X)[1]), X)


def test_an_error_in_a_batch_says_where_that_begins():
    X = problems.falling(60, 5)
    X[45, 1] = np.nan
    with pytest.raises(ValueError, match="the batch that begins at row 40"):
        PCA().fit(iter(np.split(X, 3)))


def test_a_dataset_of_pairs(labelled):
    X, dataset = labelled
    for given in (
        dataset,
        list(zip(X, X[:, :1], strict=True)),
        list(zip(X, range(40), strict=True)),
    ):
        (rows,) = remedies(PCA().fit, given)
        assert_array_equal(rows, X)


def test_a_list_of_batches_a_pair_and_a_mapping():
    X = problems.falling(40, 5)
    for given in ([X[:30], X[30:]], (X, X[:, 0]), (X, X[:, :1]), {"target": X[:, 0], "data": X}):
        (mended,) = remedies(PCA().fit, given)
        check_fit(PCA(2).fit(mended), X)


@pytest.mark.parametrize("name", ["NumPy", "list", "torch", "xarray", "Zarr", "frame"])
def test_complex_data(name, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.random((9, 3)) + 1j * rng.random((9, 3))
    given = need("pandas").DataFrame(X) if name == "frame" else ARRAYS[name](X, tmp_path)
    (_, roots, axes), real = remedies(PCA().fit, given)
    assert_allclose(axes.T * roots**2 / 8 @ axes.conj(), np.cov(X.T))
    check_fit(PCA().fit(real), X.real)


@pytest.mark.parametrize("name", ["NumPy", "xarray", "rows"])
@pytest.mark.parametrize("dtype", ["datetime64[s]", "str"])
def test_times_and_text(name, dtype):
    X = np.random.default_rng(0).integers(99, size=(9, 3))
    given = list(X.astype(dtype)) if name == "rows" else ARRAYS[name](X.astype(dtype), None)
    assert_array_equal(*remedies(PCA().fit, given), X)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_vectors_beside_other_columns(library):
    X, module = problems.falling(9, 3), need(library)
    make = module.table if library == "pyarrow" else module.DataFrame
    (column,) = remedies(PCA().fit, make({"id": list(range(9)), "it's": X.tolist()}))
    check_fit(PCA().fit(column), X)


def test_a_column_of_matrices():
    X, (pd, pl, pa) = problems.falling(30, 4).reshape(6, 5, 4), map(need, FRAMES)
    tensors, lists = pa.FixedShapeTensorArray.from_numpy_ndarray(X), pa.array(X.tolist())
    series = [pl.Series(X), pd.Series(list(X)), pd.Series(lists, dtype=pd.ArrowDtype(lists.type))]
    series.append(lists.to_pandas())
    tables = [make({"x": c}) for c in (tensors, lists) for make in (pa.table, pa.record_batch)]
    for given in (tensors, lists, *series, *(column.to_frame() for column in series), *tables):
        assert_array_equal(*remedies(PCA().fit, given), X)
    for given in (tensors, *series):
        assert_array_equal(*remedies(longaxis.fit_stack, given), X)
    rows = pd.Series(list(sparse.csr_matrix(X[0])))
    assert_array_equal(remedies(PCA().fit, rows)[0].toarray(), X[0])


def test_a_complex_stack():
    X = np.random.default_rng(0).random((2, 9, 6)).view(complex)
    (_, roots, _), _ = remedies(longaxis.fit_stack, X)
    assert_allclose(roots[1] ** 2 / 8, np.linalg.eigvalsh(np.cov(X[1].T))[::-1])


def test_a_ragged_list_names_the_row():
    with pytest.raises(ValueError, match=r"row 2 has 1 value\(s\), and row 0 has 2"):
        PCA().fit([[1, 2], [3, 4], [5], [6]])


def test_leading_axes_and_a_frame_of_scores():
    need("pandas")
    X = problems.falling(12, 4)
    pca = PCA(2).set_output(transform="pandas").fit(X)
    remedies(pca.transform, X.reshape(3, 4, 4), pca=pca)
    assert pca.transform(X.reshape(3, 4, 4)).shape == (3, 4, 2)


def test_a_path_is_told_how_to_open_it(tmp_path):
    np.save(path := tmp_path / "rows.npy", np.eye(3))
    for given in (path, str(path)):
        with pytest.raises(TypeError, match=r"path.*`numpy.load\(X, mmap_mode='r'\)`"):
            PCA(1).fit(given)


@pytest.mark.parametrize("library", ["pyarrow", "polars", "pandas"])
def test_a_column_of_records_is_told_how_to_spread_it(library):
    pyarrow, module = pytest.importorskip("pyarrow"), pytest.importorskip(library)
    X = pyarrow.array([{"a": 1.0, "b": 2.0}, {"a": 2.0, "b": 0.0}, {"a": 4.0, "b": 1.0}])
    if library != "pyarrow":
        X = module.Series(module.arrays.ArrowExtensionArray(X) if library == "pandas" else X)
    with pytest.raises(TypeError, match="column of records") as caught:
        PCA(1).fit(X)
    spread = eval(str(caught.value).split("`")[1], {"X": X, "pyarrow": pyarrow})
    assert list(PCA(1).fit(spread).feature_names_in_) == ["a", "b"]


def test_complex_least_squares_is_not_told_to_centre():
    real, imaginary = np.eye(3, 2), np.eye(3, 2) * 1j
    for A, b in ((imaginary, real[:, 0]), (real, imaginary[:, 0])):
        with pytest.raises(ValueError, match=r"Use `numpy.linalg.lstsq\(A, b\)`"):
            longaxis.lstsq(A, b)


def test_an_accuracy_warning_names_the_components_the_cause_and_the_remedy():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) * [1, 1, 1e-7] @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    words = r"Component 3 may be less accurate.*'covariance_eigh' cannot.*Use svd_solver='auto'"
    with pytest.warns(longaxis.AccuracyWarning, match=words):
        PCA(svd_solver="covariance_eigh").fit(X)


def test_a_list_of_equal_batches_is_told_of_iter():
    batches = list(np.random.default_rng(0).standard_normal((3, 10, 4)))
    with pytest.raises(ValueError, match=r"give fit iter\(X\)"):
        PCA(2).fit(batches)
    assert PCA(2).fit(iter(batches)).n_samples_ == 30
