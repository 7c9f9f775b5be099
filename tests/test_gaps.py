"""Fits of rows with gaps, against a direct maximisation of the likelihood, and their use."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats

import longaxis
from longaxis import PCA, AccuracyWarning
from longaxis.backends.cpu import NUMPY
from longaxis.backends.libraries import to_host


def gappy(rows, width, rank=2, share=0.2, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    full = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, width))
    full += rng.normal(3, noise, full.shape)
    is_gap = rng.random(full.shape) < share
    is_gap[is_gap.all(axis=1), 0] = False
    return np.where(is_gap, np.nan, full), full


X, FULL = gappy(80, 5)


def fit(data, k=2, weights=None, **options):
    return PCA(k, missing="impute", **options).fit(data, sample_weight=weights)


def assert_same(pca, expected, error=1e-7):
    for name in ("components_", "explained_variance_", "mean_", "noise_variance_", "scale_"):
        found, right = to_host(getattr(pca, name)), getattr(expected, name)
        assert_allclose(found, right, rtol=error, atol=error, err_msg=name)


def conditional(data, mean, covariance):
    filled = data.copy()
    for row, gaps in zip(filled, np.isnan(data), strict=True):
        pull = np.linalg.solve(covariance[~gaps][:, ~gaps], (row - mean)[~gaps])
        row[gaps] = mean[gaps] + covariance[gaps][:, ~gaps] @ pull
    return filled


def most_likely(data, k):
    """The mean, and the covariance with the divisor n − 1, by a general optimiser."""
    rows, width = data.shape
    seen = ~np.isnan(data)
    pairs = seen[:, :, None] & seen[:, None, :]

    def model(point):
        factors = point[width:-1].reshape(width, k)
        return point[:width], factors, factors @ factors.T + point[-1] ** 2 * np.eye(width)

    def deviance(point):
        mean, factors, covariance = model(point)
        each = np.where(pairs, covariance, np.eye(width))
        inverse, centred = np.linalg.inv(each) * pairs, np.nan_to_num(data - mean)
        pull = np.einsum("nij,nj->ni", inverse, centred)
        slope = inverse.sum(axis=0) - pull.T @ pull
        gradient = np.r_[-pull.sum(axis=0), (slope @ factors).ravel(), slope.trace() * point[-1]]
        return np.linalg.slogdet(each)[1].sum() + (pull * centred).sum(), 2 * gradient

    start = np.r_[np.nanmean(data, axis=0), np.random.default_rng(0).normal(size=width * k), 1]
    best = optimize.minimize(deviance, start, jac=True, options={"gtol": 1e-9}).x
    return model(best)[0], model(best)[2] * rows / (rows - 1)


@pytest.mark.parametrize("k", [1, 2, None])
@pytest.mark.parametrize("scale", [False, True])
def test_the_fit_maximises_the_likelihood(k, scale):
    pca = fit(X, k, scale=scale)
    divisors = np.nanstd(X, axis=0, ddof=1) if scale else np.ones(5)
    mean, covariance = most_likely(X / divisors, k or 4)
    assert_allclose(pca.scale_, divisors)
    assert_allclose(pca.mean_ / divisors, mean, atol=1e-6)
    assert_allclose(pca.get_covariance() / np.outer(divisors, divisors), covariance, atol=2e-6)
    assert pca.report_.gap_share == np.isnan(X).mean()
    assert 3 <= pca.report_.steps < 60


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-7), ("float32", 2e-4)])
def test_every_place_agrees(place, dtype, error):
    data, weights = place.put(X.astype(dtype)), np.linspace(0.1, 1, len(X))
    pca = fit(data, 2, weights, scale=True, device=place.device)
    expected = fit(X, 2, weights, scale=True)
    assert_same(pca, expected, error)
    for name in ("impute", "transform", "score_samples", "hotelling_t2", "contributions"):
        result = getattr(pca, name)(data)
        assert (type(result), result.dtype) == (type(data), data.dtype)
        assert_allclose(to_host(result), getattr(expected, name)(X), rtol=9 * error, atol=9 * error)


@pytest.mark.parametrize("k", [2, None])
@pytest.mark.parametrize("rows", [3, 80])
@pytest.mark.parametrize("scale", [False, True])
def test_rows_get_conditional_means_and_marginal_densities(k, rows, scale):
    units = np.array([1e4, 1, 30, 1, 2])
    pca, data = fit(X * units, k, scale=scale, whiten=True), X[-rows:] * units
    filled, covariance = pca.impute(data), pca.get_covariance()
    assert_array_equal(filled[~np.isnan(data)], data[~np.isnan(data)])
    assert_allclose(filled / units, conditional(data, pca.mean_, covariance) / units, atol=1e-7)
    for name in ("transform", "hotelling_t2", "reconstruction_error"):
        assert_allclose(getattr(pca, name)(data), getattr(pca, name)(filled), atol=1e-9)
    standard = covariance / np.outer(units, units)
    expected = [
        stats.multivariate_normal(None, standard[s][:, s]).logpdf(((row - pca.mean_) / units)[s])
        - np.log(units[s]).sum()
        for row, s in zip(data, ~np.isnan(data), strict=True)
    ]
    assert_allclose(pca.score_samples(data), expected, rtol=1e-7)


def test_without_gaps_it_is_the_plain_fit():
    pca, plain = fit(FULL), PCA(2).fit(FULL)
    assert_array_equal(pca.components_, plain.components_)
    assert_array_equal(pca.score_samples(FULL), plain.score_samples(FULL))
    assert (pca.report_.steps, pca.report_.gap_share) == (0, 0)
    assert_allclose(plain.impute(X), conditional(X, plain.mean_, plain.get_covariance()))


@pytest.mark.parametrize("shape", [(80, 5), (20, 600)])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_empty_rows_are_ignored_and_empty_columns_are_constant(shape, options):
    full = gappy(*shape)[1]
    data = np.pad(full, (0, 1), constant_values=np.nan)
    pca, plain = fit(data, **options), PCA(2, **options).fit(np.pad(full, ((0, 0), (0, 1))))
    assert_same(pca, plain)
    assert_allclose(pca.explained_variance_ratio_, plain.explained_variance_ratio_)
    assert_allclose(pca.impute(data)[-1], plain.mean_, atol=1e-9)


def test_a_constant_column_keeps_its_value():
    data = np.c_[X, np.where(np.isnan(X[:, 0]), np.nan, 0.1)]
    for container in (np.asarray, sparse.csr_array):
        pca = fit(container(data), None, scale=True)
        assert pca.rank_ == 5
        assert_allclose(pca.impute(data), np.c_[fit(X, None).impute(X), [0.1] * 80], atol=1e-6)


def test_constant_and_tiny_columns_do_not_slow_the_steps():
    data = np.c_[X, np.zeros(80), X[::-1, 0] * 1e-6]
    assert fit(data).report_.steps < 2 * fit(X).report_.steps


def test_weights_count_repeats():
    weights = np.arange(len(X)) % 3
    assert_same(fit(X, 2, weights, scale=True), fit(X.repeat(weights, axis=0), scale=True))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_kernel_and_the_products_agree_with_the_reference(monkeypatch, weighted):
    data = gappy(700, 41, rank=3)[0] * np.linspace(1, 3, 41)
    weights = np.arange(700) % 4 / 2 if weighted else None
    compiled = fit(data, 3, weights)
    results = compiled.impute(data), compiled.score_samples(data)
    monkeypatch.setattr("longaxis.backends.host._FASTEST", NUMPY)
    reference = fit(data, 3, weights)
    assert_same(compiled, reference)
    assert_allclose(results[0], reference.impute(data), atol=1e-6)
    assert_allclose(results[1], reference.score_samples(data), atol=1e-6)
    monkeypatch.setattr("longaxis.fit.gaps.WIDEST_SQUARE", 0)
    assert_same(fit(data, 3, weights), reference)


@pytest.mark.parametrize("misleads", [False, True])
def test_a_sample_saves_steps_and_never_decides_the_result(monkeypatch, misleads):
    data = gappy(20_000, 6)[0]
    if misleads:
        data[::50] = data[::50, ::-1] * 3
    sampled = fit(data)
    monkeypatch.setattr("longaxis.fit.maximisation._FEWEST_PER_COLUMN", np.inf)
    plain = fit(data)
    assert_same(sampled, plain)
    assert misleads or sampled.report_.steps < plain.report_.steps


def test_wide_data(place, monkeypatch):
    data = gappy(12, 40)[0]
    expected = fit(data)
    monkeypatch.setattr("longaxis.fit.gaps.WIDEST_SQUARE", 0)
    assert_same(fit(place.put(data), device=place.device), expected)


def test_units_and_offsets_do_not_matter_to_the_full_model():
    units, offsets = np.array([1e120, 1, 1e-6, 1e4, 1]), np.array([0, 1e6, 0, 0, 0])
    moved = X * units + offsets
    filled = fit(moved, None, scale=True).impute(moved)
    assert_allclose((filled - offsets) / units, fit(X, None).impute(X), atol=1e-6)


def test_data_without_noise_is_recovered():
    data, full = gappy(200, 12, noise=0, share=0.1)
    assert_allclose(fit(data).impute(data), full, atol=1e-6)


def test_an_hdf5_dataset(tmp_path):
    expected = fit(X)
    with pytest.importorskip("h5py").File(tmp_path / "x.h5", "w") as file:
        on_disk = file.create_dataset("x", data=X, chunks=(16, 5))
        pca = fit(on_disk)
        assert_same(pca, expected)
        assert_allclose(pca.impute(on_disk), expected.impute(X), atol=1e-6)


def test_containers(tmp_path):
    da = pytest.importorskip("dask.array")
    netcdf = pytest.importorskip("netCDF4")
    pl = pytest.importorskip("polars")
    pa = pytest.importorskip("pyarrow")
    whole = np.round(X * 10)
    expected, masked = fit(whole), np.ma.array(np.nan_to_num(whole).astype(int), mask=np.isnan(X))
    filled, nullable = expected.impute(whole), pd.DataFrame(whole).astype("Int64")
    polars = pl.DataFrame(whole).fill_nan(None).cast(pl.Int32)
    with netcdf.Dataset(tmp_path / "x.nc", "w", diskless=True) as cdf:
        variable = cdf.createVariable("x", "i4", list(map(cdf.createDimension, "ab", X.shape)))
        variable[:] = masked
        frames = (nullable, nullable.astype("category"), polars, polars.to_arrow())
        others = (masked, variable, da.from_array(whole, 40), sparse.csr_array(whole))
        for data in (*frames, *others):
            pca = fit(data)
            assert_same(pca, expected)
            result = pca.impute(data)
            assert_allclose(
                pl.DataFrame(result) if isinstance(data, pa.Table) else result, filled, atol=1e-6
            )
    assert_allclose(expected.transform(masked[:1]), expected.transform(filled[:1]))
    assert_same(fit(whole, memory_limit="40kB"), expected)


def test_a_frame_keeps_its_labels_and_complete_columns():
    frame = pd.DataFrame(X, np.arange(80) * 2, list("abcde")).assign(f=np.arange(80) % 3)
    frame = frame.astype({"a": "float32"})
    filled = fit(frame).impute(frame)
    assert not filled.isna().any().any()
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame)


def test_a_masked_column_stays_left_out():
    data = np.ma.masked_invalid(np.c_[X, np.full(80, np.nan)])
    pca, expected = fit(data), fit(X)
    assert pca.impute(data).mask.sum(axis=0).tolist() == [0] * 5 + [80]
    assert_allclose(pca.score_samples(data), expected.score_samples(X))


def test_a_share_or_a_rule_chooses_the_count_and_fits_that():
    for wanted in (0.85, "mle"):
        assert_same(fit(X, wanted), fit(X, 2))


def test_edited_models_fill_gaps_rightly_or_say_why_not():
    pca = fit(X, 3)
    pca.components_, pca.explained_variance_ = pca.components_[1:], pca.explained_variance_[1:]
    assert_allclose(pca.impute(X), conditional(X, pca.mean_, pca.get_covariance()))
    pca.components_ = np.eye(2, 5)
    with pytest.raises(ValueError, match="edit to components_"):
        pca.transform(X)


def test_files_keep_it(tmp_path):
    pca = PCA(2, missing="impute")
    scores = pca.fit_transform(X)
    pca.save(tmp_path / "model.npz")
    again = longaxis.load(tmp_path / "model.npz")
    assert_array_equal(again.transform(X), scores)
    assert repr(again.report_) == repr(pca.report_)
    assert f"in {pca.report_.steps} steps" in repr(pca.report_)


def test_it_warns_if_it_does_not_converge(monkeypatch):
    monkeypatch.setattr("longaxis.fit.acceleration._MOST_STEPS", 4)
    with pytest.warns(AccuracyWarning, match="not converged in 4 steps"):
        rough = fit(X)
    monkeypatch.undo()
    assert (abs(rough.singular_values_ - fit(X).singular_values_) < rough.report_.error).all()


def as_polars(data):
    return pytest.importorskip("polars").DataFrame(data).fill_nan(None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PCA().fit(X), "missing='impute'"),
        (lambda: PCA().fit(as_polars(X)), "missing='impute'"),
        (lambda: PCA(missing="drop").fit(X), "'raise' or 'impute'"),
        (lambda: PCA(missing="impute").partial_fit(X), "more than once"),
        (lambda: fit(iter([X])), "more than once"),
        (lambda: fit(X).merge(fit(X)), "more than once"),
        (lambda: fit(X, svd_solver="full"), "cannot take gaps"),
        (lambda: fit(X.T, None), "as a count under 4"),
        (lambda: fit(X * np.nan), "Every entry of X is missing"),
        (lambda: fit(np.r_[X, [[np.inf] * 5]]), "infinity in 5 entries"),
        (lambda: fit(X).impute([[np.inf, 1, 1, 1, 1]]), "infinity in 1 entry"),
        (lambda: fit(X).transform([[np.inf, np.nan, 1, 1, 1]]), "infinity in 1 entry"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
