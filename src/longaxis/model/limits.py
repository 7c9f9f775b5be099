"""Limits for monitoring new rows."""

from __future__ import annotations

import math
from typing import NamedTuple

from scipy import special

from longaxis.dtypes import EPS, F64
from longaxis.model.density import warn_if_tail_is_in_doubt
from longaxis.model.fitted import Settings
from longaxis.model.record import Model
from longaxis.model.residual_limit import residual_limit


class ControlLimits(NamedTuple):
    """The distances that a share `alpha` of new, normal rows exceeds.

    Attributes
    ----------
    hotelling_t2, reconstruction_error : float
        The limits for the methods of the same names.

    Examples
    --------
    >>> import longaxis
    >>> limits = longaxis.PCA(1).fit([[0, 1], [2, 0], [5, 3], [1, 1]]).control_limits()
    >>> round(limits.hotelling_t2, 2)
    12.66
    """

    hotelling_t2: float
    reconstruction_error: float


def control_limits(model: Model, settings: Settings, alpha: float) -> ControlLimits:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha is a false-alarm rate between 0 and 1, such as 0.01, not {alpha}.")
    totals = model.totals
    # Kish's effective size, for weights that are not counts.
    rows = max(totals.weight, totals.weight**2 / totals.squared_weight)
    rank = int(model.map.counted.sum())
    return ControlLimits(_hotelling(rank, rows, alpha), _residual(model, settings, rows, alpha))


def _hotelling(rank: int, rows: float, alpha: float) -> float:
    """k (n² − 1) / (n (n − k)) · F(k, n − k), for a row that was not in the fit."""
    if rank == 0 or rows <= rank:
        return math.inf if rank else 0.0
    quantile = 1 / special.fdtri(rows - rank, rank, alpha)
    return float(rank * (rows**2 - 1) / (rows * (rows - rank)) * quantile)


def _residual(model: Model, settings: Settings, rows: float, alpha: float) -> float:
    warn_if_tail_is_in_doubt(model)
    map, totals, total = model.map, model.totals, model.total_deviation
    kept, left_out = model.shares[map.counted], model.dimensions - model.n_components
    tail = (model.tail_shares, model.tail_multiplicities)
    share = residual_limit(kept, *tail, rows, settings.center, alpha, scaled=settings.scale is True)
    if not settings.center:
        share *= totals.divisor / totals.weight
    # What rounding alone can reach: that of the input, and that of computing a residual.
    stored = (
        max(0, min(left_out, totals.samples)) * (model.noise_floor / total) ** 2 if total else 0.0
    )
    computed = (50 * EPS[map.dtype if map.axes_low is None else F64]) ** 2
    is_noise = model.tail_share <= stored
    return float(max(share, stored + computed if is_noise else 0.0) * total * total)
