"""The full normal distribution of the observed entries, with a light prior, by EM.

With T the covariance that n complete rows are expected to have, each step sets

    C = (n T + ν ψ I) / (n + ν)

as if there were ν more rows of independent noise, of the variance ψ. The prior steadies the fills,
and is no part of T. It leaves out the directions of exact dependencies.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotri

from longaxis.backends.host import host_backend
from longaxis.dtypes import EPS64, Host
from longaxis.fit.gaps import dependencies
from longaxis.fit.gaps.acceleration import Iterate, settle
from longaxis.fit.gaps.dependencies import Dependencies
from longaxis.fit.gaps.expectation import expect
from longaxis.fit.gaps.expected import Expected, Settled
from longaxis.fit.gaps.observed import Observed
from longaxis.matrix.weights import read_weights
from longaxis.model.normal import LEAST_NOISE, Normal
from longaxis.tables.intake import open_table
from longaxis.tables.table import Request

_PRIOR_ROWS, _PRIOR_ROWS_PER_COLUMN = 4.0, 0.1
"""These give ν, the prior's rows. On real tables, half or twice as many fill about as well."""
_MOST_WARM_UPS, _STILL_FALLING = 30, 0.7
_SAMPLED_ONE_IN, _FEWEST_PER_COLUMN, _SAMPLE_BYTES = 50, 50, 2**25


class _Prior(NamedTuple):
    rows: float
    """n, the effective number of rows in the data."""
    exact: Dependencies
    bound: Host
    """The matrix that projects on the directions of the exact dependencies."""
    noise: float = 1.0
    """ψ, the variance of the noise in the prior's rows."""

    @classmethod
    def of(cls, rows: float, exact: Dependencies) -> _Prior:
        return cls(rows, exact, exact.bound @ exact.bound.T)

    @property
    def share(self) -> float:
        """ν / (n + ν), the weight of the prior in C."""
        added = _PRIOR_ROWS + _PRIOR_ROWS_PER_COLUMN * (len(self.bound) - self.exact.rank)
        return added / (self.rows + added)

    @property
    def ridge(self) -> float:
        return max(self.share * self.noise, LEAST_NOISE)

    def suited_to(self, covariance: Host) -> _Prior:
        """Sets ψ to twice the median eigenvalue, and at most 1. A larger ψ would drown the fine
        detail of data such as spectra."""
        values = host_backend().spectrum(covariance, 0).values
        typical = float(np.median(values[: len(values) - self.exact.rank]))
        return self._replace(noise=min(1.0, 2 * typical))

    def freed(self, matrix: Host) -> Host:
        """The matrix with the directions of the dependencies projected out."""
        if not self.exact.rank:
            return matrix
        matrix = matrix - self.bound @ matrix
        return matrix - matrix @ self.bound

    def point(self, mean: Host, covariance: Host) -> Host:
        """The mean and C, as the vector that is iterated."""
        ridge = self.ridge * (np.eye(len(mean)) - self.bound)
        mean = mean + self.bound @ (self.exact.anchor - mean)
        return np.append(mean, (1 - self.share) * self.freed(covariance) + ridge)

    def precision(self, covariance: Host) -> tuple[Host, float] | None:
        """C⁻¹ and log det C, over the free directions. None unless C is positive there."""
        if (factor := host_backend().cholesky(covariance + self.bound)) is None:
            return None
        upper = np.triu(dpotri(np.asarray(factor))[0])
        inverse = upper + np.triu(upper, 1).T - self.bound
        return inverse, 2 * float(np.log(np.diagonal(np.asarray(factor))).sum())


def fit(observed: Observed, tol: float) -> Settled:
    """Fits by EM, and again if that fit shows exact dependencies. Every column must vary."""
    assert observed.covariance is not None
    width, rows = len(observed.mean), observed.rows
    prior, restored = _Prior.of(rows, Dependencies.none(width)), _restored(observed)
    start = observed.covariance if restored is None else restored
    blurred = _settle(observed, prior, np.zeros(width), start, tol, is_warm=restored is not None)
    _, mean, _, doubt, covariance, _, ridge = blurred.expected
    assert covariance is not None
    rounding = dependencies.rounding_of(
        observed.mean, observed.deviation, observed.table.stored_eps
    )
    exact = _dependencies(
        covariance - doubt, ridge, partial(dependencies.in_table, observed), rounding
    )
    if not exact.rank:
        return blurred
    sharp = _settle(observed, _Prior.of(rows, exact), mean, covariance, tol)
    assert sharp.expected.covariance is not None
    # Dependencies that each hold in their own rows can together imply one that does not.
    left = np.trace(exact.bound.T @ sharp.expected.covariance @ exact.bound)
    holds = left <= exact.rank * (10 * LEAST_NOISE + rounding.max())
    return (sharp if holds else blurred)._replace(steps=blurred.steps + sharp.steps)


def of_complete_rows(
    mean: Host, deviation: Host, covariance: Host, rows: float, stored_eps: float | Host
) -> Normal:
    """The gap model for rows that had no gaps, from their covariance in standard units."""

    def measure(sets: list[Host]) -> list[tuple[Host, Host] | None]:
        parts = ((np.zeros(len(each)), covariance[np.ix_(each, each)]) for each in sets)
        return [part if rows >= dependencies.enough_rows(len(part[0])) else None for part in parts]

    rounding = dependencies.rounding_of(mean, deviation, stored_eps)
    exact = _dependencies(covariance, rounding.max() * len(mean), measure, rounding)
    prior, width = _Prior.of(rows, exact).suited_to(covariance), len(mean)
    found = prior.precision(prior.point(np.zeros(width), covariance)[width:].reshape(width, width))
    assert found is not None
    return Normal(mean, deviation, found[0] + prior.bound / LEAST_NOISE)


def _dependencies(
    filled: Host, least: float, measure: dependencies.Measure, rounding: Host
) -> Dependencies:
    """Looks for dependencies in the directions where `filled` has a variance under `least`."""
    backend, width = host_backend(), len(filled)
    if backend.cholesky(filled - np.diag(least + rounding)) is not None:
        return Dependencies.none(width)
    values, vectors = np.linalg.eigh(filled)
    return dependencies.find(vectors[:, values <= least + rounding @ vectors**2], measure, rounding)


def _settle(
    observed: Observed,
    prior: _Prior,
    mean: Host,
    covariance: Host,
    tol: float,
    *,
    is_warm: bool = False,
) -> Settled:
    # Better fills lower the median eigenvalue, so ψ is set anew until it stops falling fast.
    prior, warm_ups = prior.suited_to(covariance), 0
    while not is_warm:
        expected = _step(observed, prior, prior.point(mean, covariance)).result
        assert expected.covariance is not None
        mean, covariance, warm_ups = expected.mean, expected.covariance, warm_ups + 1
        before, prior = prior, prior.suited_to(covariance)
        is_warm = prior.ridge > _STILL_FALLING * before.ridge or warm_ups == _MOST_WARM_UPS
    # A step is only as exact as the condition of its systems allows.
    tol = max(tol, 10 * EPS64 / (LEAST_NOISE if prior.exact.rank else prior.ridge))
    step, point = partial(_step, observed, prior), prior.point(mean, covariance)
    if (sample := _sample(observed)) is None:
        expected, error, steps = settle(step, point, tol)
    else:
        quiet = Request(observed.table.runner.resources._replace(progress=False))
        with open_table(sample, quiet) as table:
            few = observed._replace(table=table, weights=read_weights(None, len(sample)))
            expected, error, steps = settle(step, point, tol, lambda p: _step(few, prior, p).image)
    free = prior.exact.free() if prior.exact.rank else None
    return Settled(expected._replace(free=free), error, error <= tol, warm_ups + steps)


def _step(observed: Observed, prior: _Prior, point: Host) -> Iterate[Expected]:
    width, origin, deviation = len(observed.mean), observed.mean, observed.deviation
    given = point[width:].reshape(width, width)
    if (found := prior.precision(given)) is None:
        # Only an extrapolated C can be indefinite. An infinite cost makes `settle` reject it.
        return Iterate(point, math.inf, 0.0, math.inf, None)  # type: ignore[arg-type]
    inverse, log_determinant = found
    precision = inverse + prior.bound / LEAST_NOISE
    normal = Normal(origin + point[:width] * deviation, deviation, precision)
    moments = expect(observed.table, observed.weights, normal)
    offset = moments.first * observed.center
    covariance = moments.second + moments.doubt - np.outer(offset, offset)
    covariance = (covariance + covariance.T) / 2
    mean = (normal.mean - origin) / deviation + offset
    image, share = prior.point(mean, covariance), prior.share
    cost = (1 - share) * moments.deviance + log_determinant + prior.ridge * float(inverse.trace())
    slack = 100 * (EPS64 * float(precision.trace()) + observed.resolution * math.sqrt(width))
    expected = Expected(
        normal, mean, covariance.diagonal(), moments.doubt, covariance, None, prior.ridge
    )
    return Iterate(
        image, cost, slack + 1000 * EPS64 * abs(cost), np.abs(image - point).max(), expected
    )


def _restored(observed: Observed) -> Host | None:
    """A starting covariance that undoes the shrinkage from filling random gaps with the mean. It is
    None unless the result is safely positive definite."""
    filled: Any = observed.covariance
    restored = filled / np.outer(observed.shares, observed.shares)
    np.fill_diagonal(restored, 1.0)
    return None if host_backend().cholesky(restored - filled / 100) is None else restored


def _sample(observed: Observed) -> Host | None:
    """A small sample of the rows for cheap look-ahead steps, or None if there is no good one."""
    table, (rows, width) = observed.table, observed.table.shape
    count = min(
        rows // _SAMPLED_ONE_IN, int(min(_SAMPLE_BYTES, table.runner.budget / 8) / 8 / width)
    )
    is_enough = count >= _FEWEST_PER_COLUMN * width and observed.weights.roots is None
    return table.pilot(0, count) if is_enough else None
