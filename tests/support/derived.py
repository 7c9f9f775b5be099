"""The true values of what a model derives from its spectrum, and how far a fit is from them.

The SVD is one-sided Jacobi, which finds small values to full precision whatever the columns' units.
Of longaxis, only the formula of the residual's limit is used, and it is fed the true spectrum.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.stats

from longaxis.model.residual_limit import residual_limit
from tests.support.oracle import EPS64, host, standardised, stored_eps

RELATIVE, SCORE = 0.01, 0.05
NEAR_TIE = 0.01
"""A cut is in a near-tie if the singular values on its two sides differ by less than this share."""
ALPHA = 0.01
_WIDEST_MATRIX = 1000


def jacobi_svd(D):
    """The singular values, and the right vectors as columns."""
    wide = len(D) < D.shape[1]
    # joba=2 pivots rows as well as columns, since either may be graded.
    values, left, right, work, _, failed = scipy.linalg.lapack.dgejsv(
        D.T if wide else D, joba=2, jobu=0, jobv=0, jobr=0, jobt=1, jobp=1
    )
    assert not failed
    return values * (work[0] / work[1]), left if wide else right


@dataclass
class PassErrors:
    ratios: dict
    """Each result's error, as a multiple of what the contract allows."""
    exception: str | None
    """The exception of the contract that spared some of the results."""

    @property
    def worst(self):
        return max(self.ratios.values(), default=0.0)


class Exact:
    """The decomposition of X as stored. `new` are more rows on which to try the distances."""

    def __init__(self, X, weights=None, center=True, scale=False, new=None):
        self.X, self.new, self.center, self.scaled = X, new, center, scale is True
        D, self.mean, self.scale, self.divisor = standardised(X, weights, center, scale)
        self.w = np.ones(len(D)) if weights is None else np.asarray(weights, float)
        whole = np.all(self.w == np.round(self.w))
        self.limit = min(int(self.w.sum()) if whole else np.count_nonzero(self.w), D.shape[1])
        values, self.axes = jacobi_svd(D)
        self.variances = values**2 / self.divisor
        # What the two float64 terms of the mean leave is far below any input's rounding.
        self.low = self.w @ (_dense(X) - self.mean) / self.w.sum() * center
        self.live = D.any(axis=0)
        spread = (D * D).sum(axis=0) / self.divisor
        size = spread + (self.mean / self.scale) ** 2 * self.w.sum() / self.divisor
        eps = stored_eps(X)
        self.rounding = (eps**2 * size + (4 * max(eps, EPS64)) ** 2 * spread) * self.live
        """The variance that rounding alone can give each column."""
        self.floor = max(50, 5 * np.sqrt(self.limit)) * EPS64 * np.sqrt(self.variances[0])

    def judge(self, pca):
        count, width = pca.n_components_, len(self.mean)
        kept, axes, tail = self.variances[:count], self.axes[:, :count], self.variances[count:]
        noise = tail.sum() / max(1, self.limit - count)
        is_rounding, has_rounding_inside = self._rounding_only(count)
        is_tie = tail.size and np.sqrt(tail[0] / (kept[-1] or 1)) > 1 - NEAR_TIE
        has_noise, has_rest = count < self.limit and not is_rounding, count < width
        has_density = not has_rounding_inside and (has_noise or not has_rest)

        ratios, limits = {}, pca.control_limits(ALPHA)
        rows = self.w.sum() * (1 if (self.w % 1 == 0).all() else self.w.sum() / (self.w @ self.w))
        if has_noise:
            ratios["noise_variance_"] = _relative(pca.noise_variance_, noise)
            limit = residual_limit(
                kept, tail, np.ones(len(tail)), rows, self.center, ALPHA, scaled=self.scaled
            )
            limit *= 1 if self.center else self.divisor / self.w.sum()
            ratios["residual limit"] = _relative(limits.reconstruction_error, limit)
        if not has_rounding_inside and rows > count:
            quantile = scipy.stats.f.isf(ALPHA, count, rows - count)
            limit = count * (rows**2 - 1) / (rows * (rows - count)) * quantile
            ratios["T² limit"] = _relative(limits.hotelling_t2, limit)

        for X in (self.X, *([] if self.new is None else [self.new])):
            Z = (_dense(X) - self.mean - self.low) / self.scale
            t2 = ((Z @ axes) ** 2 / np.where(kept > 0, kept, 1)).sum(axis=1)
            errors = (_outside(Z, axes) ** 2).sum(axis=1) * has_rest
            found = {}
            if not has_rounding_inside and not is_tie:
                found["hotelling_t2"] = _by_row(pca.hotelling_t2(X), t2)
            if has_noise and not is_tie:
                found["reconstruction_error"] = _by_row(pca.reconstruction_error(X), errors)
            if has_density and X is self.X:
                volume = np.log(kept).sum() + 2 * np.log(self.scale).sum()
                volume += width * np.log(2 * np.pi) + (width - count) * np.log(noise or 1)
                score = -(t2.mean() + errors.mean() / (noise or 1) + volume) / 2
                found["score"] = abs(pca.score(X) - score) / SCORE
            for name, ratio in found.items():
                ratios[name] = max(ratios.get(name, 0.0), _finite(ratio))

        if width <= _WIDEST_MATRIX and has_density and not is_tie:
            rest = _outside(np.eye(width), axes) * has_rest
            for name, power in (("get_covariance", 1), ("get_precision", -1)):
                true = (axes * kept**power) @ axes.T + rest @ rest.T * (noise or 1) ** power
                true *= np.outer(self.scale**power, self.scale**power)
                ratios[name] = _by_entry(host(getattr(pca, name)()), true)
        rounds = has_rounding_inside or (has_rest and not has_noise)
        return PassErrors(ratios, "rounding" if rounds else "tie" if is_tie else None)

    def _rounding_only(self, count):
        """Whether what is left out, and whether any component, is no more than rounding."""
        axes, spare = self.axes[:, :count], np.count_nonzero(self.live) - count
        inside = self.rounding @ axes**2
        outside = self.rounding @ np.maximum(1 - (axes**2).sum(axis=1), 0)
        room = np.count_nonzero(self.w) - self.center
        if room < np.count_nonzero(self.live):
            # With few rows, the rounding of all the other columns falls on each component too.
            inside, spare = inside + outside / max(spare, 1) * (spare + count) / room, room - count
        is_rounding = np.sqrt(self.variances[count:].sum()) <= (
            np.sqrt(outside) + np.sqrt(max(spare, 0)) * self.floor
        )
        inside = np.sqrt(self.variances[:count]) <= np.sqrt(inside) + self.floor
        return bool(is_rounding or spare <= 0), bool(inside.any() or spare < 0)


def check_derived(pca, X, weights=None, *, exact=None):
    """Assert the contract for what is derived, on a fit that needs neither of its exceptions."""
    exact = exact or Exact(X, weights, pca.center, pca.scale)
    verdict = exact.judge(pca)
    assert verdict.exception is None
    assert verdict.worst <= 1, f"{verdict.ratios}\n{pca.report_}"


def _dense(X):
    return np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, float)


def _outside(Z, axes):
    """Twice, since the first projection's rounding lies mostly along the axes."""
    for _ in range(2):
        Z = Z - (Z @ axes) @ axes.T
    return Z


def _finite(ratio):
    return float(ratio) if np.isfinite(ratio) else np.inf


def _relative(found, true):
    return _finite(abs(float(found) / true - 1) / RELATIVE)


def _by_row(found, true):
    """Against the row's own value or the typical one, whichever is larger."""
    # Where most rows are at a distance of exactly 0, the median is only the truth's own rounding.
    typical = max(np.median(true), 1e-6 * true.mean())
    return _finite((abs(host(found) - true) / np.maximum(true, typical)).max() / RELATIVE)


def _by_entry(found, true):
    """Against the diagonal entries of its row and column, so that units do not matter."""
    roots = np.sqrt(true.diagonal())
    return _finite((abs(found - true) / np.outer(roots, roots)).max() / RELATIVE)
