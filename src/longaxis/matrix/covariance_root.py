"""A covariance matrix that the user gave: how it was rounded, and a factor that stands in for rows.

Rounding can make such a matrix slightly asymmetric or indefinite. It is judged and mended in units
in which the rounding is equally large for every column, so no column changes by more than its own.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from longaxis.accuracy import GRAM_ROUNDING, eigh_rounding
from longaxis.backends.host import host_backend
from longaxis.dtypes import EPS, EPS64, F32, Host
from longaxis.tables.layout import Layout

_SLACK = 1e-4
"""A fault this small in a correlation is forgiven, whatever the digits. Its size is reported."""
_MOST_ASYMMETRY = 0.0101
"""One step of a correlation with two decimals."""
_RANDOM_EDGE = 1.25
"""Independent errors within ±h move no eigenvalue by more than about 1.15 h √d."""
_SUM_ROUNDING = 4.0
"""The typical rounding of a computed covariance, in ε times its columns' deviations."""
_PROBED = 64


class CovarianceRoot(NamedTuple):
    """For the matrix whose entry (i, j) is that of C times unitᵢ unitⱼ."""

    factor: Host
    """R with RᵀR equal to that matrix, up to its rounding. It is square, if the rank allows."""
    unit: Host
    """Powers of two that bring each variance near 1."""
    noise: Host
    """N, such that the true matrix lies between RᵀR − diag(N) and RᵀR + diag(N)."""
    variance_error: float
    """The largest relative error of a variance."""
    digits: int | None
    """The most significant digits in any entry, if C was rounded to decimals."""


def root_of(given: Host, eps: float, rank: int | None, layout: Layout) -> CovarianceRoot:
    """`eps` is that of C's type, and `rank` the most that its number of rows allows."""
    _check_entries(given, layout)
    width, live = len(given), np.flatnonzero(given.any(axis=0) | given.any(axis=1))
    rank = width if rank is None else min(rank, width)
    factor, unit, noise = np.zeros((rank, width)), np.ones(width), np.zeros(width)
    if not len(live):
        return CovarianceRoot(factor, unit, noise, 0.0, None)
    given = given[np.ix_(live, live)]
    digits, printed = _printed_errors(given, eps)
    if printed is None and np.array_equal(given, given.astype(F32)):
        # It was computed in float32, whatever its type is now.
        eps = max(eps, EPS[F32])
    printed = np.zeros_like(given) if printed is None else printed
    # A small variance may have been rounded to 0.
    sizes = np.sqrt(np.maximum(given.diagonal(), printed.diagonal()))
    if not sizes.all():
        name = layout.name(int(live[sizes.argmin()]))
        raise _indefinite(f"column {name} has no variance, and yet it has a covariance")
    unit[live] = np.ldexp(1.0, -np.frexp(sizes)[1])
    matrix, printed = (part * unit[live] * unit[live, None] for part in (given, printed))
    sizes, summed = sizes * unit[live], min(max(eps, EPS64), EPS[F32])
    products = np.outer(sizes, sizes)
    floats = eps / 2 * np.abs(matrix) + _SUM_ROUNDING * summed * products
    errors = floats + printed

    asymmetry = np.abs(matrix - matrix.T)
    allowed = np.minimum(errors + errors.T, _MOST_ASYMMETRY * products) + _SLACK * products
    if (asymmetry > allowed).any():
        i, j = np.unravel_index((asymmetry / allowed).argmax(), asymmetry.shape)
        raise ValueError(
            f"C is not symmetric: it has {given[i, j]:.6g} and {given[j, i]:.6g} for the columns "
            f"{layout.name(int(live[i]))} and {layout.name(int(live[j]))}. Give both triangles of "
            "a covariance matrix. For rows of data, call fit."
        )
    steps = np.sqrt(errors.diagonal())
    if _is_correlation(given):
        # The ones of a correlation matrix are exact.
        np.fill_diagonal(errors, floats.diagonal())
    errors, grid = np.maximum(errors, errors.T) + asymmetry / 2, np.outer(steps, steps)
    matrix, errors, variances = (matrix + matrix.T) / 2 / grid, errors / grid, (sizes / steps) ** 2
    root, changed = _mended(matrix, errors, _typical(floats / grid), _SLACK * variances, rank)

    factor[: len(root), live] = root * steps
    unseen = changed + GRAM_ROUNDING * summed * variances
    noise[live] = (errors.sum(axis=1) + unseen) * steps**2
    variance_error = float(((errors.diagonal() + unseen) / variances).max())
    return CovarianceRoot(factor, unit, noise, variance_error, digits)


def _is_correlation(given: Host) -> bool:
    return bool((given.diagonal() == 1).all())


def _check_entries(given: Host, layout: Layout) -> None:
    if not (is_finite := np.isfinite(given)).all():
        name = layout.name(int(is_finite.sum(axis=0).argmin()))
        raise ValueError(
            f"C has a missing or infinite entry in column {name}. A constant column has no "
            "correlations, so leave it out."
        )
    if given.diagonal().min() < 0:
        name = layout.name(int(given.diagonal().argmin()))
        raise _indefinite(f"column {name} has a negative variance")


def _printed_errors(given: Host, eps: float) -> tuple[int | None, Host | None]:
    """The digits of a matrix that was rounded for print, and half a last digit for each entry.

    It may have been rounded to so many decimals or to so many significant digits, so an entry gets
    the larger of the two errors. A covariance of whole numbers with one digit counts as exact.
    """
    sizes, slack = np.abs(given), eps + 8 * EPS64
    powers, entries = np.floor(np.log10(sizes * (1 + 2 * slack))), sizes > 0
    sizes, nonzero = sizes[entries], powers[entries]
    # The smallest entries settle it at once for a matrix that has all its digits.
    probed = np.flatnonzero(nonzero == nonzero.min())[:_PROBED]
    found = _digits(sizes[probed], nonzero[probed], slack) and _digits(sizes, nonzero, slack)
    if found is None:
        return None, None
    digits, finest = found
    if digits == 1 and finest >= 0 and not _is_correlation(given):
        return None, np.zeros_like(given)
    return digits, 10.0 ** np.maximum(powers - digits + 1, finest) / 2


def _digits(sizes: Host, powers: Host, slack: float) -> tuple[int, float] | None:
    """The most significant digits that any has, and the power of ten of the finest digit."""

    def goes_past(places: Host | float) -> Host:
        whole = sizes / 10.0**places
        return np.asarray(~(np.abs(whole - np.round(whole)) <= slack * whole))

    finest = math.inf
    # With more digits than these, one number in fifty would look rounded by chance.
    for digits in range(1, int(-math.log10(100 * slack)) + 1):
        is_longer = goes_past(powers - digits + 1)
        finest = float(np.min(powers[~is_longer] - digits + 1, initial=finest))
        if not is_longer.any():
            return digits, finest
        sizes, powers = sizes[is_longer], powers[is_longer]
    # Beside short entries, large ones can have the same decimals, and too many digits to count.
    if finest < min(0, powers.min()) and not goes_past(finest).any():
        return int(powers.max() - finest) + 1, finest
    return None


def _typical(errors: Host) -> float:
    """How far independent errors within these bounds move an eigenvalue."""
    return float(min(errors.sum(axis=1).max(), _RANDOM_EDGE * np.linalg.norm(errors, axis=1).max()))


def _mended(matrix: Host, errors: Host, least: float, slack: Host, rank: int) -> tuple[Host, float]:
    """A factor without the directions that are only rounding, and the most that any of them had.

    `least` is the rounding of the floats alone. Decimals may be exact, so only a negative
    eigenvalue shows how large their rounding is.
    """
    backend, size, typical = host_backend(), len(matrix), _typical(errors)
    least += eigh_rounding(size) * float(np.linalg.norm(matrix))
    if rank >= size and backend.cholesky(matrix - least * np.eye(size)) is not None:
        return np.asarray(backend.cholesky(matrix)), 0.0
    values, vectors = map(np.asarray, backend.eigh(matrix))
    allowed = min(errors.sum(axis=1).max(), 2 * typical) + least + slack @ np.square(vectors)
    if (values < -allowed).any():
        raise _indefinite(
            "it has a negative eigenvalue that its rounding cannot explain. Covariances from "
            "different rows for each pair of columns can do that. If you have the rows, call fit "
            "with missing='impute'"
        )
    if (values > allowed)[rank:].any():
        raise ValueError(
            f"C has rank {np.count_nonzero(values > allowed)}, but a covariance of n_samples="
            f"{rank + 1} rows has at most rank {rank}. Correct n_samples, or leave it out."
        )
    count = min(rank, int(np.count_nonzero(values > max(least, -values[-1]))))
    root = vectors[:, :count].T * np.sqrt(values[:count, None])
    return root, float(np.abs(values[count:]).max(initial=0) + least)


def _indefinite(cause: str) -> ValueError:
    return ValueError(f"C is not positive semi-definite, as a covariance must be: {cause}.")
