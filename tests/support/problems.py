"""Seeded test matrices."""

import numpy as np


def with_spectrum(rows, columns, values, seed=0):
    """A centred matrix whose nonzero singular values are `values` times √rows."""
    rng = np.random.default_rng(seed)
    values = np.asarray(values, float)
    left = rng.standard_normal((rows, len(values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(rng.standard_normal((columns, len(values))))[0]
    return (left * (values * np.sqrt(rows))) @ right.T


def conditioned(rows, columns, condition, seed=0):
    return with_spectrum(
        rows, columns, np.geomspace(1, 1 / condition, min(rows - 1, columns)), seed
    )


def falling(rows, columns, seed=0):
    """Variances that fall as 1/i."""
    return with_spectrum(rows, columns, np.arange(1, min(rows - 1, columns) + 1) ** -0.5, seed)


def _gaussian(rng, rows, columns):
    return rng.standard_normal((rows, columns))


def _offset(rng, rows, columns):
    return falling(rows, columns, rng) + 1e4 * rng.uniform(-1, 1, columns)


def _sorted(rng, rows, columns):
    X = falling(rows, columns, rng) + 100
    return X[np.argsort(X[:, 0])]


def _drifting(rng, rows, columns):
    return falling(rows, columns, rng) + np.linspace(0, 1e3, rows)[:, None] * rng.random(columns)


def _outliers(rng, rows, columns):
    X = falling(rows, columns, rng)
    X[[0, rows // 3]] *= 1e5
    return X


def _mixed_units(rng, rows, columns):
    return (falling(rows, columns, rng) + 3) * np.geomspace(1e-4, 1e4, columns)[
        rng.permutation(columns)
    ]


def _low_rank(rng, rows, columns):
    return (
        with_spectrum(rows, columns, np.linspace(1, 0.1, max(1, min(rows, columns) // 4)), rng) + 1
    )


def _repeated_values(rng, rows, columns):
    size = min(rows - 1, columns)
    return with_spectrum(rows, columns, 0.5 ** (3 * np.arange(size) // size), rng)


def _repeated_rows(rng, rows, columns):
    distinct = rng.standard_normal((int(rng.integers(2, columns + 3)), columns)) + 0.3
    return distinct[np.sort(rng.integers(0, len(distinct), rows))]


def _flags(rng, rows, columns):
    return (rng.random((rows, columns)) < rng.uniform(0.01, 0.99, columns)) * 0.7


def _ratings(rng, rows, columns):
    return (
        np.clip(np.round(rng.standard_normal((rows, 1)) + falling(rows, columns, rng)), -2, 2) + 3
    )


def _one_hot(rng, rows, columns):
    return (np.arange(rows)[:, None] % columns == np.arange(columns)) * 1.1


def _constant_columns(rng, rows, columns):
    X = falling(rows, columns, rng)
    X[:, ::3] = rng.integers(0, 3, columns)[::3] * 0.1
    return X


def _near_copies(rng, rows, columns):
    """Rounding in float32 can push the second component of this below the third."""
    X = rng.standard_normal((rows, columns)) * 2e-5
    X[:, :2] = rng.standard_normal((rows, 1)) + 10 * X[:, :2] * [0, 1][:columns]
    return X


KINDS = {
    maker.__name__[1:]: maker
    for maker in (
        _gaussian,
        _offset,
        _sorted,
        _drifting,
        _outliers,
        _mixed_units,
        _low_rank,
        _repeated_values,
        _repeated_rows,
        _flags,
        _ratings,
        _one_hot,
        _constant_columns,
        _near_copies,
    )
}


def make(kind, rows, columns, seed=0):
    return KINDS[kind](np.random.default_rng(seed), rows, columns)


def counts(rows, columns, density=0.05, seed=0):
    """Counts with skewed columns, and an empty row and column."""
    rng = np.random.default_rng(seed)
    rates = density * columns / np.arange(1, columns + 1) / np.log(columns)
    X = rng.poisson(rates * rng.gamma(2, 0.5, (rows, 1)))
    X[3], X[:, 5] = 0, 0
    return X
