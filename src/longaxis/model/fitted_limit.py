"""The squared residual that the rows of the fit itself rarely exceed.

For normal rows, a row's whitened scores point in a random direction, whatever the eigenvalues λ.
So among m dimensions, its residual is a fixed multiple of Σ λⱼ gⱼ / Σ gⱼ. The g are m independent
χ²₁ values, and λ is 0 for a dimension that is not left out.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import optimize

from longaxis.dtypes import Host

_SAME = 0.1
_STEP = 0.05
_RAYS = np.exp(np.arange(-25, 25, _STEP) + 1j * math.pi * np.array([[0.4], [0.5], [0.6]]))


def fitted_limit(left_out: Host, multiplicities: Host, freedom: float, alpha: float) -> float:
    """The upper `alpha` point of m Σ λⱼ gⱼ / Σ gⱼ, for m = `freedom`."""
    present = (left_out > 0) & (multiplicities > 0)
    if not present.any():
        return 0.0
    # Values that are nearly equal count as one, which bounds the work for a long tail.
    unit, given = float(left_out[present].max()), multiplicities[present]
    values = left_out[present] / unit
    groups = np.unique(np.round(np.log(np.maximum(values, 1e-9)) / _SAME), return_inverse=True)[1]
    counts = np.bincount(groups, given)
    values = np.append(np.bincount(groups, given * values) / counts, 0.0)
    # Rows of weight 0 add null directions, which are no dimensions. They are the smallest values.
    counts = np.diff(np.minimum(np.cumsum(counts[::-1]), freedom), prepend=0)[::-1]
    counts = np.append(counts, max(freedom - counts.sum(), 0.0))
    # The search is on a scale of logarithms, since the mean can be a tiny share of the largest.
    low, high = math.log(1e-9 * (values @ counts) / counts.sum()), -1e-12

    def excess(log_level: float) -> float:
        return _chance_above_zero(values - math.exp(log_level), counts) - alpha

    if excess(low) * excess(high) >= 0:
        return unit * freedom * math.exp(high if excess(high) >= 0 else low)
    return unit * freedom * math.exp(optimize.brentq(excess, low, high, xtol=1e-9))


def _chance_above_zero(weights: Host, counts: Host) -> float:
    """P(Σ weightⱼ χ²(countⱼ) > 0), by inverting its transform along a ray from the saddle point."""
    weights = weights / (2 * weights.max())

    def slope(point: float) -> float:
        return float(counts @ (weights / (1 - 2 * point * weights))) - 1 / point

    saddle = optimize.brentq(slope, 1e-300, 1 - 1e-15, xtol=1e-300, rtol=1e-6, maxiter=2000)
    steps = _RAYS * min(saddle, 1 - saddle)
    with np.errstate(over="ignore", invalid="ignore"):
        logs = -np.log(1 - 2 * (saddle + steps)[..., None] * weights) @ counts / 2
        terms = np.exp(logs) * steps / (saddle + steps)
        # Any ray gives the same integral. Along the best, the terms die out before they cancel.
        best = np.nanargmin(np.abs(terms).sum(axis=1))
    return float(terms[best].imag.sum() * _STEP / math.pi)
