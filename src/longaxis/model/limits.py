"""Limits for monitoring rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from scipy import special

from longaxis.accuracy import DERIVED_TOL
from longaxis.dtypes import EPS, F64
from longaxis.model.density import warn_if_tail_is_inaccurate
from longaxis.model.fitted import Settings
from longaxis.model.fitted_limit import fitted_limit
from longaxis.model.record import Model
from longaxis.model.residual_limit import residual_limit


class ControlLimits(NamedTuple):
    """The distances that a share `alpha` of normal rows exceeds.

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


def control_limits(
    model: Model, settings: Settings, alpha: float, *, fitted: bool
) -> ControlLimits:
    """The limits for the rows of the fit if `fitted`, and else for new rows."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha is a false-alarm rate between 0 and 1, such as 0.01, not {alpha}.")
    totals, rank = model.totals, int(model.map.counted.sum())
    rows = totals.effective_rows
    # `pull` is a row's influence on the model: 0 for a new row, and 1 for a fitted one. Under
    # sampling weights, the average fitted row lies in between.
    pull = 0.0 if not fitted else 1.0 if totals.whole else min(rows / totals.weighted_rows, 1.0)
    t2 = _between(
        lambda: hotelling_limit(rank, rows, alpha),
        lambda: _fitted_hotelling(rank, rows, settings.center, alpha),
        # In simulations, T² nears its limit for fitted rows sooner than the residual does.
        math.sqrt(pull),
    )
    residual = partial(_residual, model, settings, rows, alpha)
    return ControlLimits(t2, _between(partial(residual, False), partial(residual, True), pull))


def _between(new: Callable[[], float], fitted: Callable[[], float], pull: float) -> float:
    """Interpolates geometrically from the limit for new rows (pull 0) to that for fitted ones."""
    return float((new() ** (1 - pull) if pull < 1 else 1) * (fitted() ** pull if pull else 1))


def _fitted_hotelling(rank: int, rows: float, center: bool, alpha: float) -> float:
    """(n − 1) m / n · Beta(k / 2, (m − k) / 2), where m is n, less one for centring."""
    freedom = rows - center
    most = (rows - 1) * freedom / rows
    if rank >= freedom:
        # Every row has that distance, so none may be flagged for its rounding.
        return most * (1 + DERIVED_TOL)
    return float(most * special.betainccinv(rank / 2, (freedom - rank) / 2, alpha)) if rank else 0.0


def hotelling_limit(rank: int, rows: float, alpha: float) -> float:
    """k (n² − 1) / (n (n − k)) · F(k, n − k), for a row that was not in the fit."""
    if rank == 0 or rows <= rank:
        return math.inf if rank else 0.0
    quantile = 1 / special.fdtri(rows - rank, rank, alpha)
    return float(rank * (rows**2 - 1) / (rows * (rows - rank)) * quantile)


def _residual(model: Model, settings: Settings, rows: float, alpha: float, fitted: bool) -> float:
    warn_if_tail_is_inaccurate(model)
    map, totals, total = model.map, model.totals, model.total_deviation
    kept, left_out = model.shares[map.counted], model.dimensions - model.n_components
    tail = (model.tail_shares, model.tail_multiplicities)
    if fitted:
        share = fitted_limit(*tail, rows - settings.center, alpha) * (rows - 1) / rows
    else:
        is_scaled = settings.scale is True
        share = residual_limit(kept, *tail, rows, settings.center, alpha, scaled=is_scaled)
        share *= 1.0 if settings.center else totals.divisor / totals.weight
    # What rounding alone can reach: that of the input, and that of computing a residual.
    stored = (
        max(0, min(left_out, totals.samples)) * (model.noise_floor / total) ** 2 if total else 0.0
    )
    computed = (50 * EPS[map.dtype if map.axes_low is None else F64]) ** 2
    is_noise = model.tail_share <= stored
    return float(max(share, stored + computed if is_noise else 0.0) * total * total)
