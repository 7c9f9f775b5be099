"""The true decomposition, and how far a fit is from it. Nothing here uses longaxis's own code."""

import math
from dataclasses import dataclass

import mpmath
import numpy as np
import scipy.sparse

EPS64 = np.finfo(np.float64).eps
DEFAULT_TOL = {"float32": 1e-4, "float64": 1e-8}


@dataclass
class Truth:
    values: np.ndarray
    axes: np.ndarray
    """One row per value. Whatever they leave of the space is null."""
    mean: np.ndarray
    scale: np.ndarray
    limit: int
    """min(n, d)."""
    divisor: float


def standardised(X, weights=None, center=True, scale=False):
    """D, with the mean, the scale and the divisor that made it.

    Centring is in pairs of float64, which hold 32 digits on any machine.
    """
    high, low = _as_pair(X.toarray() if scipy.sparse.issparse(X) else np.asarray(X))
    w = np.ones(len(high)) if weights is None else np.asarray(weights, float)
    high[w == 0] = low[w == 0] = 0.0
    # Powers of two keep every square in range, and round nothing.
    exponents = np.frexp(np.abs(high).max(axis=0))[1]
    high, low, mean = np.ldexp(high, -exponents), np.ldexp(low, -exponents), np.zeros(len(low.T))
    total = math.fsum(w)
    for step in range(3 if center else 0):
        shift = _sum(w[:, None] * high) / total if step else high[np.argmax(w)]
        high, error = _two_sum(high, -shift)
        high, low = _two_sum(high, low + error)
        mean += shift
    D = high * np.sqrt(w)[:, None]
    divisor = total - (1 if (w == np.round(w)).all() else math.fsum(w * w) / total)
    mean = np.ldexp(mean, exponents)
    if scale is True:
        scale = np.ldexp(np.sqrt(_sum(D * D) / divisor), exponents)
        # A column that is constant up to its own rounding is constant. Its divisor is the power
        # of two below its mean, so that the same rounding in new rows stays negligible.
        flat = _is_rounding(scale, np.abs(mean), stored_eps(X)) & (scale > 0)
        D[:, flat], scale[flat] = 0.0, 2 ** np.floor(np.log2(np.maximum(np.abs(mean[flat]), 1)))
    scale = np.where(scale, scale, np.ones_like(mean))
    return np.ldexp(D, exponents) / scale, mean, scale, divisor


@np.errstate(all="ignore")
def _is_rounding(deviation, size, eps):
    step = eps * 2 ** np.floor(np.log2(size * (1 + 2 * eps)))
    power = np.minimum(10 ** np.round(np.log10(size)), 1e6)
    nearest = np.where(size < 1e4, np.round(size), power)
    step = np.where((step < 0.25) | (abs(size - power) <= step), step, 0.0)
    is_total = (eps < 1e-15) | ((eps < 1e-6) & (abs(nearest / size - 1) <= 4 * eps))
    return deviation <= np.where(is_total, 2 * eps * size, 1.25 * step)


def stored_eps(X):
    dtype = X.dtype if hasattr(X, "dtype") else np.asarray(X).dtype
    return max(float(np.finfo(dtype).eps), EPS64) if dtype.kind == "f" else 0.0


def _as_pair(X):
    """Two float64 arrays that add up to X exactly."""
    if X.dtype.kind in "iu" and X.itemsize == 8:
        return _two_sum((X - X % 4096).astype(float), (X % 4096).astype(float))
    high = X.astype(float)
    return high, (X - high).astype(float)


def _two_sum(a, b):
    total = a + b
    kept = total - a
    return total, (a - (total - kept)) + (b - kept)


def _sum(rows):
    """Of each column, with what every addition rounds off carried along."""
    carried = np.zeros(rows.shape[1])
    while len(rows) > 1:
        half = len(rows) // 2
        sums, errors = _two_sum(rows[:half], rows[half : 2 * half])
        rows, carried = np.vstack([sums, rows[2 * half :]]), carried + errors.sum(axis=0)
    return rows[0] + carried


def truth_of(X, weights=None, center=True, scale=False, *, exact=False):
    """By exact centring and LAPACK, or with `exact` by mpmath at 50 digits."""
    D, mean, scale, divisor = standardised(X, weights, center, scale)
    rows = len(D)
    if weights is not None:
        whole = np.all(weights == np.round(weights))
        rows = int(np.sum(weights)) if whole else np.count_nonzero(weights)
    limit = min(rows, D.shape[1])
    if exact:
        assert weights is None
        values, axes = _exact_svd(X, center, scale)
    else:
        exponent = np.frexp(np.abs(D).max())[1]
        D = np.ldexp(D, -exponent)
        wide = len(D) < D.shape[1]
        basis, factor = _tree_qr(D.T if wide else D, with_basis=wide)
        left, values, axes = np.linalg.svd(factor)
        small = values < 1e-6 * values[0]
        if small.any():
            # On repeated rows QR leaves null values at 40 ε σ₁. In this basis it rounds far less.
            rotated = _tree_qr((D.T if wide else D) @ axes.T, with_basis=False)[1]
            values[small] = np.linalg.svd(rotated, compute_uv=False)[small]
        axes = (basis @ left).T if wide else axes
        values = np.ldexp(values, exponent)
    return Truth(values, axes, mean, scale, limit, divisor)


def _tree_qr(D, with_basis):
    """Short sums, so that the oracle's own rounding has no bias on repeated values."""
    if len(D) <= max(64, 4 * D.shape[1]):
        return np.linalg.qr(D) if with_basis else (None, np.linalg.qr(D, mode="r"))
    (top, upper), (bottom, lower) = (_tree_qr(half, with_basis) for half in np.array_split(D, 2))
    basis, factor = _tree_qr(np.vstack([upper, lower]), with_basis)
    if with_basis:
        basis = np.vstack([top @ basis[: len(upper)], bottom @ basis[len(upper) :]])
    return basis, factor


def _exact_svd(X, center, scale):
    with mpmath.workdps(50):
        D = mpmath.matrix(np.asarray(X).tolist())
        for j in range(D.cols):
            mean = mpmath.fsum(D[:, j]) / D.rows if center else 0
            for i in range(D.rows):
                D[i, j] = (D[i, j] - mean) / float(scale[j])
        _, values, axes = mpmath.svd_r(D)
        return np.array(values.tolist(), float).ravel(), np.array(axes.tolist(), float)


@dataclass
class Errors:
    """The true errors of a fit, one per component."""

    value: np.ndarray
    sine: np.ndarray
    spill: np.ndarray
    """The largest gap · sine, over the axis itself and every cluster around it."""
    allowed: np.ndarray
    orthogonality: float
    tol: float
    oracle_sine: np.ndarray
    """What the oracle's own rounding may add to each sine."""

    @property
    def excess(self):
        """The worst error as a multiple of what the contract allows."""
        worst = np.maximum(self.value, self.spill) / (self.allowed + 1e-320)
        return max(float(worst.max(initial=0)), self.orthogonality / self.tol)


def errors_of(values, axes, truth, tol=None):
    dtype = np.asarray(axes).dtype
    values, axes = np.asarray(values, float), np.asarray(axes, float)
    count, width = axes.shape
    padded = np.zeros(max(len(truth.values) + (len(truth.values) < width), count))
    padded[: len(truth.values)] = truth.values
    floor = max(50 * np.finfo(dtype).eps, 5 * np.sqrt(truth.limit) * EPS64)
    default = DEFAULT_TOL[dtype.name]
    allowed = (default if tol is None else tol) * padded[:count] + floor * padded[0]

    # Projected twice, since the first product's own rounding would count as error.
    along = axes @ truth.axes.T
    along += (axes - along @ truth.axes) @ truth.axes.T
    weights = np.zeros((count, len(padded)))
    weights[:, : len(truth.values)] = along**2
    if len(truth.values) < width:
        weights[:, len(truth.values)] = ((axes - along @ truth.axes) ** 2).sum(axis=1)
    sine, spill, gap = np.zeros(count), np.zeros(count), np.zeros(count)
    # gaps[j] separates value j − 1 from value j. The last value's other neighbour is 0.
    gaps = np.concatenate([[np.inf], -np.diff(padded), [padded[-1] or np.inf]])
    for i in range(count):
        order = np.argsort(np.abs(padded - padded[i]) + 0.0, kind="stable")
        order = np.concatenate([[i], order[order != i]])
        outside = np.sqrt(np.append(np.cumsum(weights[i, order[:0:-1]])[::-1], 0.0))
        low, high = np.minimum.accumulate(order), np.maximum.accumulate(order)
        cluster_gaps = np.minimum(np.minimum(gaps[low], gaps[high + 1]), padded[0])
        whole = high - low == np.arange(len(order))
        sine[i], spill[i], gap[i] = (
            outside[0],
            (outside * cluster_gaps)[whole].max(),
            cluster_gaps[0],
        )
    orthogonality = float(np.abs(axes @ axes.T - np.eye(count)).max(initial=0))
    oracle_sine = 8 * EPS64 * (padded[0] or 1) / (gap + 1e-320 + 1e-30 * (padded[0] or 1))
    value = np.abs(values - padded[:count])
    return Errors(value, np.minimum(sine, 1), spill, allowed, orthogonality, default, oracle_sine)


def report_ratios(report, errors, truth):
    """The true errors over the reported ones, less the oracle's own rounding."""
    value = (errors.value - 4 * EPS64 * truth.values[0]) / (report.error + 1e-320)
    sine = (errors.sine - errors.oracle_sine) / report.axis_error
    return float(np.maximum(value, 0).max(initial=0)), float(np.maximum(sine, 0).max(initial=0))


def host(array):
    """Any array as NumPy."""
    if hasattr(array, "compute"):
        array = array.compute()
    if hasattr(array, "get"):
        return array.get()
    if hasattr(array, "detach"):
        return array.detach().cpu().numpy()
    if type(array).__module__.startswith("array_api_strict"):
        return np.from_dlpack(array, device="cpu")
    return np.asarray(array)


def check_fit(pca, X, weights=None, *, truth=None, contract=True):
    """Assert the contract, the report and the sign rule for a model fitted on X."""
    if truth is None:
        scale = pca.scale if isinstance(pca.scale, bool) else host(pca.scale)
        truth = truth_of(X, weights, pca.center, scale)
    axes = host(pca.components_)
    errors = errors_of(host(pca.singular_values_), axes, truth, pca.tol)
    if contract:
        assert errors.excess <= 1, f"{errors.excess:.3g} times the contract\n{pca.report_}"
    for name, ratio in zip(
        ("error", "axis_error"), report_ratios(pca.report_, errors, truth), strict=True
    ):
        assert ratio <= 1, f"the true {name} is {ratio:.3g} times the report's\n{pca.report_}"
    assert np.all(axes.max(axis=1) >= -axes.min(axis=1) * (1 - 2 * errors.tol))
    return errors
