"""The model as a distribution: probabilistic PCA, and limits for monitoring new rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from longaxis import scoring
from longaxis.dtypes import EPS, F64, Array, DType, Host
from longaxis.errors import warn_inaccurate
from longaxis.model import Model
from longaxis.sources.table import Table


class ControlLimits(NamedTuple):
    """The values that a share `alpha` of new, normal rows exceeds."""

    hotelling_t2: float
    reconstruction_error: float


def covariance(model: Model, *, inverse: bool) -> Host:
    """Vᵀ diag(λ) V + σ² (I − VᵀV), or its inverse, in the data's units (Tipping and Bishop)."""
    deviations, noise = _floored(model) if inverse else (model.deviations, model.noise_deviation)
    power = -1 if inverse else 1
    rest = 0.0 if model.count == model.width else float(np.float64(noise) ** (2 * power))
    axes = model.axes.astype(F64)
    matrix = (axes.T * (deviations ** (2 * power) - rest)) @ axes
    matrix.flat[:: model.width + 1] += rest
    if model.scale is not None:
        matrix *= np.outer(model.scale**power, model.scale**power)
    return matrix.astype(model.dtype)


def log_likelihood(model: Model, table: Table, dtype: DType) -> Array:
    deviations, noise = _floored(model)
    left_out = model.width - model.count
    log_volume = np.log(deviations).sum() + left_out * math.log(noise)
    if model.scale is not None:
        log_volume += np.log(model.scale).sum()
    return scoring.distance(
        model,
        table,
        dtype,
        gains=scoring.reciprocal(deviations),
        residual_gain=1 / noise if left_out else 0.0,
        factor=-0.5,
        constant=-float(log_volume) - model.width / 2 * math.log(2 * math.pi),
    )


def control_limits(model: Model, alpha: float) -> ControlLimits:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha is a false-alarm rate between 0 and 1, such as 0.01, not {alpha}.")
    return ControlLimits(_hotelling_limit(model, alpha), _residual_limit(model, alpha))


def _hotelling_limit(model: Model, alpha: float) -> float:
    """k (n² − 1) / (n (n − k)) · F(k, n − k), for a row that was not in the fit."""
    totals, rank = model.totals, int(model.counted.sum())
    # Kish's effective size, for weights that are not counts.
    rows = max(totals.weight, totals.weight**2 / totals.squared_weight)
    if rank == 0 or rows <= rank:
        return math.inf if rank else 0.0
    quantile = 1 / special.fdtri(rows - rank, rank, alpha)
    return float(rank * (rows**2 - 1) / (rows * (rows - rank)) * quantile)


def _residual_limit(model: Model, alpha: float) -> float:
    """Jackson and Mudholkar's limit, from the first three moments of the variances left out."""
    _warn_if_tail_is_unresolved(model)
    first, second, third = map(float, model.tail)
    # What the rounding of the residual itself can reach.
    least = max(model.tail_rounding, ((8 if _has_tail(model) else 50) * EPS[model.dtype]) ** 2)
    if third <= 0:
        share = 0.0
    elif (power := 1 - 2 * first * third / (3 * second**2)) > 0.01:
        spread = -special.ndtri(alpha) * power * math.sqrt(2 * second) / first
        base = 1 + spread + second * power * (power - 1) / first**2
        share = first * max(base, 0.0) ** (1 / power)
    else:
        # A few large variances over many small ones leave no usable power. Pearson's χ² with the
        # same three moments takes over.
        freedom = second**3 / third**2
        share = first + (float(special.chdtri(freedom, alpha)) - freedom) * third / second
    return float(max(share, least) * model.total_deviation * model.total_deviation)


def _floored(model: Model) -> tuple[Host, float]:
    """The deviations and the noise, kept above rounding so that the density stays finite."""
    _warn_if_tail_is_unresolved(model)
    least = model.least_deviation or EPS[model.dtype]
    unresolved = model.total_deviation * math.sqrt(model.tail_rounding / model.width)
    deviations = np.maximum(model.deviations, np.maximum(model.noise_levels, least))
    return deviations, max(model.noise_deviation, least, unresolved)


def _has_tail(model: Model) -> bool:
    varying = int(np.count_nonzero(model.column_deviations))
    return model.count < min(model.totals.samples - 1, varying)


def _warn_if_tail_is_unresolved(model: Model) -> None:
    if _has_tail(model) and model.counted.all() and model.tail[0] < 4 * model.tail_rounding:
        warn_inaccurate(
            "The variance outside the components is too small for the route that ran to measure, "
            "and this result depends on it. Fit with svd_solver='full'."
        )
