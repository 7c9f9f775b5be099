"""The model as a normal distribution: probabilistic PCA (Tipping and Bishop, 1999)."""

from __future__ import annotations

import math

import numpy as np

from longaxis.accuracy import DERIVED_TOL
from longaxis.dtypes import EPS, F64, Array, DType, Host
from longaxis.errors import warn_inaccurate
from longaxis.model.affine import reciprocal
from longaxis.model.distances import distances
from longaxis.model.normal import Normal
from longaxis.model.record import Model
from longaxis.tables.table import Table


@np.errstate(over="ignore", invalid="ignore")
def covariance(model: Model, *, inverse: bool) -> Host:
    """Vᵀ diag(λ) V + σ² (I − VᵀV), or its inverse, in the data's units. 0 for left-out columns."""
    map, power = model.map, -1 if inverse else 1
    deviations, noise = floored(model) if inverse else (map.deviations, noise_deviation(model))
    units = np.ones(map.width) if map.scale is None else map.scale**power
    units[list(map.left_out)] = 0.0
    axes, variances = map.exact_axes.astype(F64, copy=False), deviations ** (2 * power)
    level = np.float64(noise) ** (2 * power) if model.n_components < model.dimensions else 0.0
    # As σ² I + Vᵀ diag(λ − σ²) V, which is one square if all of λ − σ² have the same sign.
    dtype, excess = map.operand(map.dtype, divides=False), variances - level
    roots = (axes * np.sqrt(np.abs(excess))[:, None] * units).astype(dtype, copy=False)
    is_below = excess < 0
    above, below = roots[~is_below], roots[is_below]
    matrix = above.T @ above if not len(below) else -(below.T @ below)
    if len(above) and len(below):
        matrix += above.T @ above
    matrix.flat[:: map.width + 1] += (level * units * units).astype(dtype)
    # For a column that lies almost within the components, that difference is all rounding.
    within = np.flatnonzero(np.einsum("ij,ij->j", axes, axes) > 0.5) if len(below) else ()
    if len(within):
        outside = -axes[:, within].T @ axes
        outside[np.arange(len(within)), within] += 1
        # The projection is its own square, which is a sum of small terms that do not cancel.
        outside -= outside @ axes.T @ axes
        rows = (axes[:, within].T * variances) @ axes + level * outside
        matrix[within] = rows * units * units[within, None]
        matrix[:, within] = matrix[within].T
    return matrix.astype(map.dtype, copy=False)


def log_likelihood(model: Model, table: Table, dtype: DType, output: DType | None = None) -> Array:
    (deviations, noise), scale = floored(model), model.map.scale
    left_out = max(0, model.dimensions - model.n_components)
    log_volume = np.log(deviations).sum() + left_out * math.log(noise)
    if scale is not None:
        log_volume += np.log(np.delete(scale, model.map.left_out)).sum()
    return distances(
        model,
        table,
        dtype,
        gains=reciprocal(deviations),
        residual_gain=1 / noise if left_out else 0.0,
        factor=-0.5,
        constant=-float(log_volume) - model.dimensions / 2 * math.log(2 * math.pi),
        output=output,
    )


def as_factors(model: Model) -> tuple[Normal, Host]:
    """The same distribution for rows with gaps, and the sign of each factor's square."""
    # A noise that is too small to measure does not affect the fills, so skip that warning.
    map, (deviations, noise) = model.map, floored(model._replace(tail_error=0.0))
    if model.n_components >= model.dimensions:
        noise = float(deviations.min())
    # After an edit, a component can have less variance than the noise.
    excess = (deviations / noise - 1) * (deviations / noise + 1)
    factors = map.exact_axes * np.sqrt(np.abs(excess))[:, None]
    noises = noise * map.divisors
    noises[list(map.left_out)] = 0.0
    signs = np.where(excess < 0, -1.0, 1.0) if len(excess) else np.ones(1)
    return Normal.of_factors(map.mean + map.mean_low, noises, factors), signs


def noise_deviation(model: Model) -> float:
    warn_if_tail_is_inaccurate(model)
    return model.noise_deviation


def warn_if_tail_is_inaccurate(model: Model) -> None:
    """Warns on use and not in the fit, since a program that only transforms needs no tail."""
    if model.tail_error > DERIVED_TOL * model.tail_share:
        warn_inaccurate(
            "This result may be more than 1% off. It depends on the variance outside the "
            "components, which is too small for the solver that ran to measure. Fit all the rows "
            "at once with svd_solver='auto'."
        )


def floored(model: Model) -> tuple[Host, float]:
    """The deviations and the noise, kept above rounding so that the density stays finite."""
    least = model.noise_floor or EPS[model.map.dtype]
    levels = np.where(model.noise_levels > 0, model.noise_levels, least)
    return np.maximum(model.map.deviations, levels), max(noise_deviation(model), least)
