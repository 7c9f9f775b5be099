"""A factor model of the observed entries, for tables with too many columns for a full one.

Each step takes the PCA of the filled table, with every column in units of its own noise, and fills
the gaps anew from the components that stand out. It stops once the noise no longer falls. Going on
to the most likely model fills worse: an unusual row gets a factor of its own, and wild fills.
"""

from __future__ import annotations

import math

import numpy as np

from longaxis.backends.base import Block
from longaxis.backends.completion import by_factors
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, Host
from longaxis.fit import engine
from longaxis.fit.gaps.expected import Expected, Settled
from longaxis.fit.gaps.observed import Observed
from longaxis.model.fitted import Settings
from longaxis.model.normal import LEAST_NOISE, MOST_FACTORS, Normal
from longaxis.model.record import Model
from longaxis.runners.job import Output
from longaxis.tables.table import Table
from longaxis.tables.wrapped import patched, with_means

_PRIOR_ROWS = 4.0
"""The prior on each column's noise counts as so many rows with the average noise."""
_MOST_STEPS = 200
_STILL_FALLING = 0.02
"""The fit goes on while each step cuts the noise by this share, times the share observed."""
_ROUGH = 1e-4


def fit(observed: Observed, seed: int) -> Settled:
    """Alternates between a PCA and new fills until the noise settles. Every column must vary."""
    table, totals, deviation = observed.table, observed.weights.totals, observed.deviation
    # Each column's loadings are a regression on the factors, which needs rows to spare.
    sides = min(observed.rows - 1, totals.weighted_rows - 1, len(deviation))
    most = int(max(1, min(MOST_FACTORS, sides // 3)))
    settings = Settings(most, tol=_ROUGH, center=observed.center, dtype=F64, seed=seed)
    filled, noise, steps = with_means(table, observed.mean), np.ones(len(deviation)), 0
    while True:
        scale = deviation * np.sqrt(noise * totals.weight / totals.divisor)
        model = engine.fit(filled, observed.weights, settings._replace(scale=scale))[0]
        map, count, steps = model.map, _count_above_noise(model, observed.center), steps + 1
        axes, variances = map.axes[:count] * np.sqrt(noise), map.deviations[:count] ** 2
        # A column's residual variance understates its noise, so three things are corrected for:
        # fills add no residual, each factor uses up a degree of freedom, and each axis absorbs
        # noise in proportion to the column's squared entry in it.
        left = np.maximum(map.spreads**2 * noise - variances @ axes**2, 0.0) * observed.rows
        left /= np.maximum(observed.rows * observed.shares - count - observed.center, 1.0)
        level = left.mean() / noise.mean()
        own = left + np.einsum("ij,ij->j", axes, axes) * level
        before, noise = noise, _steadied(np.minimum(own, 1.0), observed.rows)
        factors = axes * np.sqrt(np.maximum(variances - level, 0.0))[:, None]
        normal = Normal.of_factors(map.mean, deviation * np.sqrt(noise), factors / np.sqrt(noise))
        fall = float(np.log(before / noise).mean())
        is_done = steps > 1 and fall < _STILL_FALLING * float(observed.shares.mean())
        if is_done or steps == _MOST_STEPS:
            doubt = (1 - observed.shares) * noise
            mean = (map.mean - observed.mean) / deviation
            expected = Expected(normal, mean, map.spreads**2 * before + doubt, doubt)
            return Settled(expected, 0.0 if is_done else fall, is_done, steps)
        filled = completed(table, normal, table)


def completed(table: Table, normal: Normal, varying: Table) -> Table:
    """The table with its gaps filled. `varying` holds those of its columns that vary."""
    assert normal.factors is not None
    loadings = np.zeros((len(normal.factors), len(normal.mean)))
    loadings[:, normal.varying] = normal.factors * normal.unit[normal.varying]
    narrow = normal._replace(mean=normal.mean[normal.varying], unit=normal.unit[normal.varying])
    job = narrow.job(varying, _scores)._replace(centring=narrow.centring)
    scores = to_host(varying.map(job, Output(job.vectors, F64)))
    scores = np.column_stack([np.ones(len(scores)), scores])
    return patched(table, scores, np.vstack([normal.mean, loadings]))


def of_components(model: Model, center: bool) -> Normal:
    """A factor model from a fit of complete rows. The noise is what the leading axes leave."""
    map, rows = model.map, model.totals.effective_rows
    count = min(MOST_FACTORS, int(np.append(map.counted, False).argmin()))
    # Components that are only noise are no factors, or the columns would have no noise left.
    count = min(count, _count_above_noise(model, center))
    varies = map.column_deviations > 0
    deviation = np.where(varies, map.column_deviations, 1.0)
    factors = map.exact_axes[:count] * map.deviations[:count, None] * (map.divisors / deviation)
    noise = np.maximum(1 - np.einsum("ij,ij->j", factors, factors), 0.0) * varies
    roots = np.ones(map.width)
    roots[varies] = np.sqrt(_steadied(noise[varies], rows)) if varies.any() else 1.0
    return Normal.of_factors(map.mean + map.mean_low, roots * deviation * varies, factors / roots)


def _steadied(noise: Host, rows: float) -> Host:
    """Shrinks each column's noise towards the mean of all the columns."""
    return np.maximum(
        (rows * noise + _PRIOR_ROWS * noise.mean()) / (rows + _PRIOR_ROWS), LEAST_NOISE
    )


def _count_above_noise(model: Model, center: bool) -> int:
    """How many components, at least one, pass Gavish and Donoho's (2014) optimal hard threshold.

    The noise is the mean of the variances that follow the one in question.
    """
    sides = sorted([max(1.0, model.totals.effective_rows - center), model.dimensions])
    ratio, shares = sides[0] / sides[1], model.shares
    threshold = 2 * (ratio + 1) + 8 * ratio / (ratio + 1 + math.sqrt(ratio**2 + 14 * ratio + 1))
    later = model.tail_share + np.cumsum(shares[::-1])[::-1] - shares
    noise = later / np.maximum(sides[0] - 1 - np.arange(len(shares)), 1.0)
    stands_out = (shares > threshold * noise) & (shares > LEAST_NOISE * shares.max(initial=0))
    return max(1, int(np.append(stands_out, False).argmin()))


def _scores(block: Block, out: Array, _: None, factors: Array, cells: int) -> None:
    out[...] = by_factors(block, factors, cells)[1]
