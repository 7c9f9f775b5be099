"""The squared residual that new rows rarely exceed, from the fitted eigenvalues alone."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

type Floats = NDArray[np.float64]


def residual_limit(
    kept: Floats,
    left_out: Floats,
    multiplicities: Floats,
    rows: float,
    centred: bool,
    alpha: float,
    *,
    scaled: bool = False,
) -> float:
    """θ₁ + (θ₂² / θ₃) (F(ν, ν (m − k)) − 1) at F's upper `alpha` point, with ν = θ₂³ / θ₃².

    A share `alpha` of new normal rows has ‖z − VᵀV z‖² above this. θ₁, 2 θ₂ and 8 θ₃ are that
    residual's cumulants. Pearson's χ² would match them; F allows for their being estimates.

    The k `kept` and the `left_out` values are eigenvalues of ZᵀZ / m, in any one unit, where m is
    `rows`, less one if `centred`. `scaled` says that the columns were divided by deviations
    estimated from the same rows.
    """
    present = np.flatnonzero((left_out > 0) & (multiplicities > 0))
    if not present.size:
        return 0.0
    falling = present[np.argsort(-left_out[present])]
    unit = float(left_out[falling[0]])
    kept, left_out = kept.astype(float) / unit, left_out[falling].astype(float) / unit
    given = multiplicities[falling].astype(float)
    spare = max(rows - centred - len(kept), 1.0)
    freedom = len(kept) + spare
    # Weights and rounding can leave more values than the rows have room for. The smallest then
    # count towards the mean only.
    counts = np.clip(spare - (np.cumsum(given) - given), 0.0, given)

    first, second, third = _cumulants(kept, left_out, counts, freedom)
    first += float((given - counts) @ left_out)
    # Bessel's corrections. A lone value shows no spread, so the widest is assumed.
    second = second * spare / max(spare - 1, 1) + first**2 * max(2 - spare, 0)
    third *= spare**2 / max((spare - 1) * (spare - 2), 1)
    # Every sum of squared normals obeys these bounds, but a noisy estimate need not.
    second = min(max(second, (1e-6 * first) ** 2), first**2)
    third = min(max(third, second**2 / first), second**1.5)
    shape = second**3 / third**2
    quantile = 1 / special.fdtri(shape * spare, shape, alpha)
    limit = max(first + second**2 / third * (quantile - 1), 0.0)
    if centred:
        limit *= 1 + 1 / rows  # The fitted mean is off too.
    if scaled:
        # A fitted row raises the deviations that divide it, and a new one does not.
        share = min(first / (kept.sum() + given @ left_out), 1.0)
        limit *= 1 + 2 * share / max(freedom - 2, 1.0)
    return float(limit * unit)


def _cumulants(
    kept: Floats, left_out: Floats, counts: Floats, freedom: float
) -> tuple[float, float, float]:
    """θ₁, θ₂ and θ₃ of a row's residual Q from the fit without that row.

    A normal row's squared scores are λⱼ gⱼ, where the m values gⱼ are χ²₁ scaled to a mean of 1.
    With f(x) = Σ gⱼ λⱼ / (m (λⱼ − x)), the fit without the row has its eigenvalues where f = 1,
    and there m f / (1 − f) has poles whose residues are the row's new squared scores. A circle
    through the largest value left out encloses just the poles that add up to Q. The cumulants
    follow from the slopes and the curvature of that integral at g = 1.
    """
    # A value above the cut, as when a leading component was dropped, adds its excess directly.
    excess = np.maximum(left_out - kept.min(initial=np.inf), 0.0)
    left_out = np.minimum(left_out, kept.min(initial=np.inf))
    radius = float(left_out.max())
    # Sample eigenvalues repel each other, so a very narrow gap at the cut is a fluke. It is
    # widened, since Q is too sensitive to it.
    level = counts @ left_out / (freedom - len(kept))
    kept = np.maximum(kept, radius + 0.5 * (radius - level) / math.sqrt(freedom))
    values = np.concatenate([kept, left_out])
    counts = np.concatenate([np.ones_like(kept), counts])
    excess = np.concatenate([np.zeros_like(kept), excess])

    # The trapezoid rule on the upper half circle, crowded where poles come within 1 / m of it.
    step = 0.5
    positions = np.arange(16, -16 - math.log(freedom), -step)
    points = radius * np.exp(2j * np.arctan(np.exp(positions)))
    weights = -points * step / (np.pi * np.cosh(positions))
    terms = values[:, None] / (values[:, None] - points)
    f = counts @ terms / freedom

    mean = (freedom * f / (1 - f) @ weights).real + counts @ excess
    slopes = (terms @ (weights / (1 - f) ** 2)).real + excess
    # The g have a fixed mean, so only differences count, those of the zero eigenvalues included.
    average, zeros = counts @ slopes / freedom, freedom - counts.sum()
    slopes -= average
    along_slopes = (counts * slopes) @ terms
    curvature = (2 * along_slopes**2 / (freedom * (1 - f) ** 3) @ weights).real
    second, third = (counts @ slopes**power + zeros * (-average) ** power for power in (2, 3))
    return float(mean), float(second), float(third + 1.5 * curvature)
