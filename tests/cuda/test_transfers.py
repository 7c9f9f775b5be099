"""What crosses the bus for stacks, sparse data, gaps and `transform`, counted on the double."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from longaxis import PCA, fit_stack
from longaxis.backends.libraries import to_host
from longaxis.runners.cuda import CudaRunner
from tests.cuda.double import cupy
from tests.cuda.double.arrays import viewer
from tests.support.oracle import check_fit
from tests.support.problems import falling
from tests.test_gaps import gappy
from tests.test_stacks import check_stack


class Traffic(NamedTuple):
    """In bytes."""

    staged: int
    uploaded: int
    downloaded: int


def traffic(machine, call, *arguments, **options):
    machine.staged, machine.uploaded, machine.downloaded = [], 0, 0
    result = call(*arguments, **options)
    staged = sum(size for _, size in machine.staged)
    print(moved := Traffic(staged, machine.uploaded, machine.downloaded))
    return result, moved


@pytest.mark.parametrize("on_card", [True, False])
def test_the_results_of_a_stack_cross_at_most_once(machine, on_card):
    X = np.random.default_rng(0).standard_normal((500, 40, 8))
    result, moved = traffic(machine, fit_stack, cupy.asarray(X) if on_card else X, device="cuda")
    vector, whole = X[:, 0].nbytes, sum(part.nbytes for part in result)
    # The host judges by three vectors of each matrix and one flag. It sends values and errors.
    judged = 3 * vector + 1
    assert moved == (X.nbytes * (not on_card), 2 * vector, judged + whole * (not on_card))
    assert all(part.flags.c_contiguous for part in result)
    check_stack([part[::50] for part in result], X[::50])


@pytest.mark.parametrize("index", ["int32", "int64"])
def test_sparse_data_is_staged_in_pieces(machine, monkeypatch, index):
    monkeypatch.setattr(CudaRunner, "block_bytes", 2**18)
    X = scipy.sparse.random_array((3000, 40), density=0.3, format="csr", rng=0)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    pca, moved = traffic(machine, PCA(2, device="cuda").fit, X)
    assert moved.staged == X.data.nbytes + X.indices.nbytes
    assert max(size for _, size in machine.staged) == 2**14
    assert moved.uploaded < moved.staged / 5
    check_fit(pca, X.toarray())


@pytest.mark.parametrize("device", [None, "cpu", "cuda:0"])
def test_windows_on_a_card_are_never_copied_whole(machine, monkeypatch, device):
    monkeypatch.setattr(CudaRunner, "block_bytes", 2**16)
    monkeypatch.setattr("longaxis.runners.threads.ThreadRunner.block_bytes", 2**18)

    def windows_of(series):
        return sliding_window_view(series, 200, axis=1).swapaxes(-1, -2)

    series, card = falling(3000, 4).reshape(2, 1500, 4), machine.cards[1]
    X, pca = windows_of(series), PCA(1, device=device).fit(series[0])
    with cupy.cuda.Device(1):
        given = viewer(windows_of)(cupy.asarray(series))
    result = fit_stack(given, 1, device=device)
    print(card.peak, X.nbytes)
    assert card.peak < X.nbytes / 5
    scores = pca.transform(given)
    assert card.peak < scores.nbytes + X.nbytes / 5
    check_stack([to_host(part)[:, ::400] for part in result], X[:, ::400])
    assert_allclose(to_host(scores), pca.to("cpu").transform(X), atol=1e-10)


def fitted(dtype="float64", **options):
    X = (falling(300, 64) + 3).astype(dtype)
    given = cupy.asarray(X)
    return X, given, PCA(32, **options).fit(given)


@pytest.mark.parametrize("options", [{}, {"whiten": True, "scale": True}], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("attributes", ["unread", "read", "edited"])
def test_the_axes_cross_only_once(machine, attributes, dtype, options):
    _, given, pca = fitted(dtype, **options)
    if attributes != "unread":
        pca.components_[0] *= -1 if attributes == "edited" else 1
        assert pca.mean_.shape == pca.scale_.shape
    for method, rows in ((pca.transform, given), (pca.inverse_transform, pca.transform(given))):
        first = method(rows)
        again, moved = traffic(machine, method, rows)
        # The shift, and the answers to "is it finite" and "is it unchanged".
        assert moved.uploaded <= 8 * 64
        assert moved.downloaded <= 4
        assert (again.get() == first.get()).all()


def test_edits_on_the_card_take_effect(machine):
    X, given, pca = fitted()
    on_host = PCA(32).fit(X)

    def flip(model):
        model.components_[1] *= -1

    def move(model):
        model.mean_[...] += 1

    def change(model):
        model.components_[2, 3] = 0.5

    def cut(model):
        model.components_ = model.components_[:5]

    def whiten(model):
        model.whiten = True

    def stretch(model):
        model.explained_variance_[...] *= 4

    def refit(model):
        model.fit(given[:100] if model is pca else X[:100])

    for edit in (flip, flip, move, change, cut, refit, whiten, stretch, flip):
        edit(pca)
        edit(on_host)
        scores = pca.transform(given)
        assert_allclose(scores.get(), on_host.transform(X), atol=1e-6)
        rows = pca.inverse_transform(scores).get()
        assert_allclose(rows, on_host.inverse_transform(scores.get()), atol=1e-6)


def test_an_edit_of_subnormal_size_is_seen(machine):
    pca = PCA(1).fit(cupy.asarray(np.array([[1, 0], [-1, 0]], "float32")))
    assert pca.mean_.get().tolist() == pca.to("cpu").mean_.tolist() == [0, 0]
    pca.mean_[...] = cupy.asarray(tiny := np.array([0, 1e-40], "float32"))
    assert (pca.to("cpu").mean_ == tiny).all()


def test_kept_axes_serve_any_stream_and_card_and_stay_out_of_pickles(machine):
    X, _, pca = fitted()
    with cupy.cuda.Stream(non_blocking=True):
        pca.components_.get()
    expected = PCA(32).fit(X).transform(X)
    for card in (0, 0, 1, 0):
        with cupy.cuda.Device(card), cupy.cuda.Stream(non_blocking=True):
            assert_allclose(pca.transform(cupy.asarray(X)).get(), expected, atol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(pca)).transform(X), expected, atol=1e-6)


@pytest.mark.parametrize("gaps", [0, 1, 500])
@pytest.mark.parametrize("method", ["transform", "impute", "score_samples"])
def test_rows_that_may_have_gaps_are_uploaded_once(machine, method, gaps):
    X = gappy(3000, 8)[1]
    pca = PCA(2, missing="impute").fit(X)
    X[1 : 1 + gaps, 2] = np.nan
    expected = getattr(pca, method)(X)
    result, moved = traffic(machine, getattr(pca.set_params(device="cuda"), method), X)
    assert moved.staged == X.nbytes
    assert_allclose(result, expected, atol=1e-8)


def test_the_model_of_the_gaps_crosses_only_once(machine):
    X, _, pca = fitted(missing="impute")
    X[0, 0] = np.nan
    given, expected = cupy.asarray(X[:4]), pca.transform(X[:4])
    pca.transform(given)
    scores, moved = traffic(machine, pca.transform, given)
    assert moved.uploaded < 8 * 64**2 / 4
    assert_allclose(scores.get(), expected, atol=1e-8)


@pytest.mark.parametrize("shape", [(3000, 8), (8, 3000)], ids=["tall", "wide"])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("container", ["array", "frame"])
def test_columns_of_weight_zero_cost_no_second_upload(machine, shape, center, container):
    X = falling(*shape)
    given = X if container == "array" else pytest.importorskip("polars").DataFrame(X, orient="row")
    options = {"center": center, "column_weight": np.arange(shape[1]) != 1}
    scores, moved = traffic(machine, PCA(2, device="cuda", **options).fit_transform, given)
    assert moved.staged == X.nbytes
    assert_allclose(scores, PCA(2, **options).fit_transform(X), atol=1e-8)
