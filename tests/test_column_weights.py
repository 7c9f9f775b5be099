"""A weight on each column's variance."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import longaxis
from longaxis import PCA
from longaxis.backends.libraries import to_host

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 6)) @ RNG.normal(size=(6, 6)) * [1, 5, 1e9, 2, 3, 1] + 7
WEIGHT = np.array([1, 0.25, 0, 3, 0, 2])
KEPT = WEIGHT > 0


def by_hand(data, weight, scale):
    divisors = data.std(axis=0, ddof=1) if scale else 1
    return ((data - data.mean(axis=0)) / divisors * np.sqrt(weight))[:, weight > 0]


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("weight", [WEIGHT, np.array([1, 2, 1e-18, 3, 1, 2])])
@pytest.mark.parametrize("rows", [4, 60])
def test_it_is_the_pca_of_the_weighted_columns(place, scale, weight, rows):
    data, prepared = place.put(X[:rows]), by_hand(X[:rows], weight, scale)
    pca = PCA(2, scale=scale, column_weight=weight, device=place.device).fit(data)
    expected = PCA(2).fit(prepared)
    assert_allclose(to_host(pca.components_)[:, weight > 0], expected.components_, atol=1e-9)
    for name in ("explained_variance_", "explained_variance_ratio_", "noise_variance_"):
        assert_allclose(to_host(getattr(pca, name)), getattr(expected, name))
    for name in ("transform", "hotelling_t2", "reconstruction_error"):
        assert_allclose(to_host(getattr(pca, name)(data)), getattr(expected, name)(prepared))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_mask_leaves_columns_out_and_gives_back_their_means(streamed, dtype):
    data, pca = X.astype(dtype), PCA(scale=True, column_weight=KEPT)
    pca.fit(iter(np.split(data, 3)) if streamed else data)
    expected = PCA(scale=True).fit(data[:, KEPT])
    assert pca.n_components_ == 4
    assert not pca.components_[:, ~KEPT].any()
    rebuilt = pca.inverse_transform(pca.transform(data))
    assert_allclose(rebuilt, np.where(KEPT, X, X.mean(axis=0)), rtol=1e-4, atol=1e-4)
    assert_allclose(pca.score_samples(data), expected.score_samples(data[:, KEPT]), rtol=1e-4)
    assert_allclose(pca.truncate(2).control_limits(), expected.truncate(2).control_limits(), 1e-4)
    assert not pca.truncate(2).contributions(data)[:, ~KEPT].any()


def test_a_column_of_weight_0_is_in_no_square_matrix():
    data = RNG.normal(size=(700, 600))
    pca = PCA(column_weight=np.arange(600) < 5, memory_limit="2MB").fit(data)
    assert_allclose(pca.singular_values_, PCA().fit(data[:, :5]).singular_values_)


def test_containers(tmp_path):
    da = pytest.importorskip("dask.array")
    h5py = pytest.importorskip("h5py")
    pl = pytest.importorskip("polars")
    expected = PCA(2, column_weight=WEIGHT).fit(X)
    masked = np.ma.array(X, mask=np.tile(np.arange(6) == 4, (60, 1)))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        on_disk = file.create_dataset("x", data=X, chunks=(16, 2))
        for data in (
            sparse.csc_array(X),
            da.from_array(X, (20, 3)),
            pl.DataFrame(X),
            on_disk,
            masked,
        ):
            pca = PCA(2, column_weight=WEIGHT).fit(data)
            assert_allclose(pca.components_, expected.components_, atol=1e-9)
            assert_allclose(pca.mean_[:4], expected.mean_[:4])


def test_with_gaps():
    data = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
    pca = PCA(2, column_weight=WEIGHT, missing="impute").fit(data)
    prepared = (data * np.sqrt(WEIGHT))[:, KEPT]
    expected = PCA(2, missing="impute").fit(prepared)
    assert_allclose(pca.transform(data), expected.transform(prepared), atol=1e-6)
    assert_allclose(pca.impute(data)[np.isnan(data[:, 2]), 2], np.nanmean(data[:, 2]))


def test_labels_are_matched_and_files_keep_the_weights(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    pca = PCA(2, column_weight=pd.Series(WEIGHT, frame.columns)[::-1]).fit(frame)
    assert_array_equal(pca.components_, PCA(2, column_weight=WEIGHT).fit(frame).components_)
    pca.save(tmp_path / "model.npz")
    for again in (longaxis.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(pca))):
        assert_array_equal(again.score_samples(frame), pca.score_samples(frame))
        assert_array_equal(again.fit(frame).components_, pca.components_)
    with pytest.raises(ValueError, match="no weight labelled 'z'"):
        pca.fit(frame.rename(columns={"a": "z"}))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("weight", "message"),
    [
        ([1, 1], "2 weights, but X has 6"),
        (-WEIGHT, "not negative"),
        (WEIGHT * np.nan, "finite"),
        (np.arange(6) == 0, "leaves 1 column"),
    ],
)
def test_refusals(method, weight, message):
    with pytest.raises(ValueError, match=message):
        getattr(PCA(2, column_weight=weight), method)(X)
