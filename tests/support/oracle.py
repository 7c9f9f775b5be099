"""The true decomposition, and how far a fit is from it. Nothing here uses longaxis's own code."""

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
    """D in long double, with the mean, the scale and the divisor that made it."""
    X = np.array(X.toarray() if scipy.sparse.issparse(X) else X, dtype=np.longdouble)
    w = np.ones(len(X), np.longdouble) if weights is None else np.asarray(weights, np.longdouble)
    mean = np.zeros(X.shape[1], np.longdouble)
    if center:
        for step in range(3):
            shift = (w[:, None] * X).sum(axis=0) / w.sum() if step else X[np.argmax(w)].copy()
            X -= shift
            mean += shift
    X *= np.sqrt(w)[:, None]
    divisor = max(w.sum() - 1, w.sum() - (w * w).sum() / w.sum())
    if scale is True:
        scale = np.sqrt((X * X).sum(axis=0) / divisor)
    scale = np.where(scale, scale, np.ones_like(mean))
    return X / scale, mean, scale, float(divisor)


def truth_of(X, weights=None, center=True, scale=False, *, exact=False):
    """By long-double centring and LAPACK, or with `exact` by mpmath at 50 digits."""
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
        unit = np.abs(D).max() or 1
        unit = np.longdouble(2) ** np.round(np.log2(unit))
        D = (D / unit).astype(np.float64)
        wide = len(D) < D.shape[1]
        basis, factor = _tree_qr(D.T if wide else D, with_basis=wide)
        left, values, axes = np.linalg.svd(factor)
        axes = (basis @ left).T if wide else axes
        values = (values * unit).astype(np.float64)
    return Truth(values, axes, mean.astype(float), scale.astype(float), limit, divisor)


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
