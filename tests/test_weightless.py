"""What lies in a row or a column of weight 0 counts for nothing, NaN included."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from longaxis import PCA
from longaxis.backends.libraries import to_host

RNG = np.random.default_rng(0)
FULL = RNG.normal(size=(60, 6)) * np.arange(1, 7)
ROWS, COLUMNS = np.arange(60) % 7 > 0, np.arange(6) != 2
CONTAINERS = {
    "array": np.asarray,
    "float32": lambda X: X.astype("float32"),
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "masked": np.ma.masked_invalid,
    "sparse": sparse.csr_array,
    "dask": lambda X: pytest.importorskip("dask.array").from_array(X, (25, 6)),
}


def holed(*, rows, columns):
    X = FULL.copy()
    X[np.flatnonzero(~ROWS)[: 5 * rows], 1] = X[: 9 * columns, 2] = np.nan
    return X


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("missing", ["raise", "impute"])
@pytest.mark.parametrize(("rows", "columns"), [(True, False), (False, True), (True, True)])
def test_fits_and_scores(container, missing, rows, columns):
    options = {"scale": True, "column_weight": COLUMNS if columns else None}
    weights, counted = (ROWS, ROWS) if rows else (None, slice(None))
    X, expected = holed(rows=rows, columns=columns), PCA(2, **options).fit(FULL[counted])
    pca = PCA(2, missing=missing, **options)
    scores = np.asarray(pca.fit_transform(CONTAINERS[container](X), sample_weight=weights))
    assert pca.report_.steps == 0
    assert_allclose(pca.components_, expected.components_, atol=1e-4)
    assert_allclose(scores[counted], expected.transform(FULL[counted]), atol=1e-4)
    assert np.isnan(scores).any() == (rows and missing == "raise")
    for name in ("transform", "reconstruction_error", "score_samples"):
        found = getattr(pca, name)(CONTAINERS[container](X[counted]))
        assert_allclose(found, getattr(expected, name)(FULL[counted]), atol=1e-3)


def test_every_place(place):
    X = place.put(holed(rows=True, columns=True))
    pca = PCA(2, column_weight=COLUMNS, device=place.device).fit(X, sample_weight=ROWS)
    expected = PCA(2, column_weight=COLUMNS).fit(FULL[ROWS])
    assert_allclose(to_host(pca.components_), expected.components_, atol=1e-9)


@pytest.mark.parametrize("wanted", [2, "parallel"])
def test_streams_and_rules(wanted):
    X, pca = holed(rows=True, columns=True), PCA(wanted, column_weight=COLUMNS)
    expected = PCA(wanted, column_weight=COLUMNS).fit(FULL, sample_weight=ROWS)
    if wanted == "parallel":
        pca.fit(X, sample_weight=ROWS)
    else:
        pca.partial_fit(X[:30], sample_weight=ROWS[:30]).partial_fit(X[30:], None, ROWS[30:])
    assert_allclose(pca.explained_variance_, expected.explained_variance_)


def test_any_other_gap_still_raises():
    X = holed(rows=True, columns=True)
    X[1, 4] = np.nan
    with pytest.raises(ValueError, match=r"NaN in 1 entry.*column 4"):
        PCA(2, column_weight=COLUMNS).fit(X, sample_weight=ROWS)
    with pytest.raises(ValueError, match=r"NaN in 1 entry.*column 4"):
        PCA(2, column_weight=COLUMNS).fit(FULL).transform(X[ROWS])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_weight_that_is_negative_by_rounding_is_zero(dtype):
    def cosines(count):
        weights = np.cos(np.deg2rad(np.linspace(-90, 90, count, dtype="float32"))).astype(dtype)
        assert weights[0] < 0
        return weights

    pca = PCA(2, column_weight=cosines(6)).fit(FULL, sample_weight=cosines(60))
    expected = PCA(2, column_weight=cosines(6).clip(0)).fit(FULL, None, cosines(60).clip(0))
    assert_allclose(pca.components_, expected.components_)


def test_a_negative_weight_is_named_by_position():
    with pytest.raises(ValueError, match=r"-0\.001, in column 3"):
        PCA(2, column_weight=[1, 1, 1, -0.001, 1, 1]).fit(FULL)
    with pytest.raises(ValueError, match=r"-0\.001, in row 59"):
        PCA(2).fit(FULL, sample_weight=[1] * 59 + [-0.001])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("zero", [0, -4e-8])
def test_the_score_leaves_out_rows_of_weight_0(container, zero):
    data, weights = CONTAINERS[container](holed(rows=True, columns=False)), np.where(ROWS, 1, zero)
    expected = PCA(2).fit(FULL[ROWS]).score(FULL[ROWS])
    pca = PCA(2).fit(data, sample_weight=weights)
    assert pca.score(data, sample_weight=weights) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match=r"NaN|missing|masked"):
        pca.score(data, sample_weight=~ROWS)
