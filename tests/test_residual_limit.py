"""The residual's control limit: its rate on new rows, its continuity and its edge cases."""

import numpy as np
import pytest
import scipy.stats

from longaxis.model.residual_limit import residual_limit

ALPHAS = np.array([0.05, 0.01, 0.001])


def limit_of(values, count, rows, alpha=0.01, *, centred=True, scaled=False):
    kept, left_out = np.split(np.asarray(values, float), [count])
    ones = np.ones(len(left_out))
    return residual_limit(kept, left_out, ones, rows, centred, alpha, scaled=scaled)


def variances(shape, width):
    ranks = np.arange(1.0, width + 1)
    return {
        "flat": np.ones(width),
        "1/i": 1 / ranks,
        "geometric": 0.8**ranks,
        "spiked": np.where(ranks <= 5, 1 + width / 5 / ranks, 1),
        "one large over many small": np.r_[81, 64, 49, 9, np.full(max(width - 4, 0), 0.16)],
    }[shape]


def sample_spectrum(shape, rows, width):
    X = np.random.default_rng(0).standard_normal((rows, width)) * np.sqrt(variances(shape, width))
    return np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[: rows - 1] ** 2 / (rows - 1)


def rates(shape, rows, width, count, fits, *, centred=True, scaled=False, dropped=0):
    """The share of new rows above the limit, as a multiple of each of ALPHAS."""
    rng = np.random.default_rng(0)
    root = np.sqrt(variances(shape, width))
    if scaled:  # Scaling would flatten the spectrum of independent columns.
        root = root[:, None] * np.linalg.qr(rng.standard_normal((width, width)))[0]

    def draw(size):
        normal = rng.standard_normal((size, width))
        return normal @ root if scaled else normal * root

    new, alarms = draw(10_000), []
    squares = new**2
    for _ in range(fits):
        X = draw(rows)
        mean = X.mean(axis=0) * centred
        scale = X.std(axis=0, ddof=1) if scaled else np.ones(width)
        _, singular, axes = np.linalg.svd((X - mean) / scale, full_matrices=False)
        values, axes = singular**2 / (rows - centred), axes[dropped:count] / scale
        norms = squares @ scale**-2 - 2 * new @ (mean / scale**2) + mean**2 @ scale**-2
        residuals = norms - ((new @ axes.T - axes @ mean) ** 2).sum(axis=1)
        values = np.r_[values[dropped:count], values[:dropped], values[count:]]
        limits = [
            limit_of(values, count - dropped, rows, alpha, centred=centred, scaled=scaled)
            for alpha in ALPHAS
        ]
        alarms.append((residuals[:, None] > limits).mean(axis=0))
    return np.mean(alarms, axis=0) / ALPHAS


@pytest.mark.parametrize(
    ("shape", "rows", "width", "count", "options"),
    [
        ("geometric", 50, 20, 0, {}),
        ("geometric", 50, 20, 8, {}),
        ("geometric", 50, 20, 8, {"centred": False}),
        ("geometric", 50, 20, 8, {"scaled": True}),
        ("flat", 50, 2, 1, {}),
        ("1/i", 50, 50, 16, {}),
        ("flat", 50, 500, 1, {}),
        ("flat", 50, 500, 16, {"scaled": True}),
        ("1/i", 50, 500, 5, {}),
        ("spiked", 50, 500, 5, {}),
    ],
)
def test_the_rate_holds_with_few_rows(shape, rows, width, count, options):
    measured = rates(shape, rows, width, count, 30 if width > rows else 100, **options)
    assert np.all((measured > 0.6) & (measured < [1.4, 1.8, 3.0])), measured


@pytest.mark.parametrize("shape", ["1/i", "one large over many small"])
def test_the_rate_holds_with_many_rows(shape):
    assert rates(shape, 10_000, 60, 3, 2)[:2] == pytest.approx(1, abs=0.3)


def test_a_dropped_leading_component_is_part_of_the_residual():
    assert rates("spiked", 200, 40, 5, 50, dropped=1)[:2] == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize("rows", [2, 5, 50, 1e4])
@pytest.mark.parametrize("alpha", ALPHAS)
def test_one_column_gives_students_prediction_interval(rows, alpha):
    exact = (1 + 1 / rows) * scipy.stats.f.isf(alpha, 1, rows - 1)
    assert limit_of([1.0], 0, rows, alpha) == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("kept", [[], [1e30, 2], [1, 1]], ids=["none", "far above", "tied"])
@pytest.mark.parametrize("count", [1, 7, 1e5])
def test_endless_rows_give_the_chi_squared_quantile(kept, count):
    limit = residual_limit(np.array(kept), np.ones(1), np.array([count]), 1e12, True, 0.01)
    assert limit == pytest.approx(scipy.stats.chi2.isf(0.01, count), rel=1e-3)


@pytest.mark.parametrize("rows", [6, 50, 1e3, 1e4, 1e6, 1e12])
def test_the_limit_is_continuous_through_a_tie(rows):
    moving = np.arange(0.98, 1.01, 2e-4)
    limits = [limit_of([3, 1, value, 0.1], 2, rows) for value in moving]
    assert np.abs(np.diff(np.log(limits))).max() < 0.003


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_limit_is_in_the_unit_of_the_values(unit):
    values = sample_spectrum("1/i", 50, 20)
    assert limit_of(unit * values, 3, 50) / unit == pytest.approx(limit_of(values, 3, 50))


def test_a_null_value_counts_the_same_whether_rounded_or_absent():
    values = sample_spectrum("flat", 50, 2000)
    for null in (0.0, 1e-14):
        assert limit_of([*values, null], 3, 50) == pytest.approx(limit_of(values, 3, 50), rel=1e-9)


@pytest.mark.parametrize("rows", [49, 49.5, 50.5])
def test_a_count_that_is_a_little_off_changes_little(rows):
    values = sample_spectrum("flat", 50, 2000)
    assert limit_of(values, 3, rows) == pytest.approx(limit_of(values, 3, 50), rel=0.02)


@pytest.mark.parametrize("shape", ["flat", "1/i", "spiked"])
@pytest.mark.parametrize(("rows", "width"), [(100, 1000), (500, 200)])
def test_a_quadrature_stands_in_for_the_spectrum(shape, rows, width):
    values = sample_spectrum(shape, rows, width)
    kept, leading, rest = np.split(values, [10, 15])
    # Gauss's rule: the Ritz pairs of a Krylov space that starts from equal weights.
    basis = np.linalg.qr(np.vander(rest / rest[0], 4, increasing=True))[0]
    nodes, vectors = np.linalg.eigh(basis.T * rest @ basis)
    weights = np.r_[np.ones(5), len(rest) * vectors[0] ** 2]
    limit = residual_limit(kept, np.r_[leading, nodes], weights, rows, True, 0.01)
    assert limit == pytest.approx(limit_of(values, 10, rows), rel=0.002)


@pytest.mark.parametrize("values", [[2, 1], [2, 1, 0, 0]])
def test_nothing_left_out_gives_zero(values):
    assert limit_of(values, 2, 50) == 0


def test_any_spectrum_gives_finite_limits_that_rise_as_alpha_falls():
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = 10 ** rng.choice(rng.uniform(-1, 0, 6) * rng.choice([0, 0.1, 3, 30]), 12)
        if rng.random() < 0.7:
            values = np.sort(values)[::-1]
        kept, left_out = np.split(values, [rng.integers(12)])
        counts = rng.choice([1e-3, 0.5, 1, 300], len(left_out))
        rows, centred = rng.choice([2, 2.5, 7, 13, 50, 1e4, 1e12]), rng.random() < 0.5
        limits = [
            residual_limit(np.sort(kept)[::-1], left_out, counts, rows, centred, alpha, scaled=True)
            for alpha in ALPHAS
        ]
        assert 0 < limits[0] < limits[1] < limits[2] < np.inf
