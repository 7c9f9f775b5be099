"""Choosing the number of components by Minka's Bayesian evidence.

T. P. Minka, "Automatic choice of dimensionality for PCA", NIPS 2000, equation 30.
"""

from __future__ import annotations

import math

import numpy as np

from longaxis.dtypes import EPS64, Host


def most_likely_count(values: Host, rank: int, samples: float) -> int:
    """For all d singular values, of which `rank` stand above rounding noise."""
    width = len(values)
    if rank < width or width == 1:
        # With no noise left over, the likelihood is unbounded at the rank.
        return max(rank, 1)
    variances = (values / values[0]) ** 2
    left_over = np.cumsum(variances[::-1])[::-1]
    prior = kept = differences = inverse_differences = 0.0
    evidence = []
    for count in range(1, width):
        last, rest = variances[count - 1], width - count
        noise = left_over[count] / rest
        half = (rest + 1) / 2
        prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
        kept += math.log(last)
        # The log-determinant of the Hessian grows by the pairs that the new component is in.
        differences += _log_gaps(last, variances[count:])
        inverse_differences += _log_gaps(1 / last, 1 / variances[: count - 1])
        against_noise = rest * _log_gaps(1 / noise, 1 / variances[:count])
        pairs = width * count - count * (count + 1) / 2
        hessian = differences + inverse_differences + against_noise + pairs * math.log(samples)
        likelihood = -samples / 2 * (kept + rest * math.log(noise))
        volume = (pairs + count) / 2 * math.log(2 * math.pi) - count / 2 * math.log(samples)
        evidence.append(prior + likelihood + volume - hessian / 2)
    return int(np.argmax(evidence)) + 1


def _log_gaps(larger: float, smaller: Host) -> float:
    """Σ log(larger − smaller), where a tie counts as a gap of one rounding."""
    return float(np.log(np.maximum(larger - smaller, EPS64 * larger)).sum())
