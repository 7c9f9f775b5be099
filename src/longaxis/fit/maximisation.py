"""Maximum-likelihood probabilistic PCA of observed entries, by expectation and maximisation.

The E step gives the expected covariance of the complete rows, with the conditional covariances of
the gaps. The M step is its PCA. All is in standard units: each column less its observed mean, over
its observed deviation.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from longaxis.backends.host import host_backend
from longaxis.dtypes import EPS64, Host
from longaxis.fit.acceleration import Step, settle
from longaxis.fit.expectation import expect
from longaxis.matrix.weights import Weights, read_weights
from longaxis.model.normal import LEAST_NOISE, Normal
from longaxis.tables.intake import open_table
from longaxis.tables.table import Request, Table

_RESOLVED = 1e-6
"""Variances under this share of a column's are judged by that, since rounding hides the rest."""
_EVEN_GAINS = 0.03
_SAMPLED_ONE_IN, _FEWEST_PER_COLUMN, _SAMPLE_BYTES = 50, 50, 2**25


class Problem(NamedTuple):
    """Of the columns that vary."""

    table: Table
    weights: Weights
    center: bool
    mean: Host
    deviation: Host
    observed: Host
    """The share of each column's weight."""
    gains: Host
    """From standard units to the scaled ones, in which the noise is the same for all columns."""
    rank: int
    """The number of components."""
    dimensions: int
    """With the constant columns, which share in the noise."""


class Expected(NamedTuple):
    """The complete rows' mean, and their covariance with the divisor n."""

    mean: Host
    variances: Host
    matrix: Host
    """The covariance itself, or the leading rows of a factor of it."""
    is_floored: Host
    """The columns that were given more noise than the model has."""


class _Spectrum(NamedTuple):
    """In scaled units."""

    variances: Host
    axes: Host
    noise: float
    """A variance."""


def by_covariance(problem: Problem, start: Host, tol: float) -> tuple[Expected, float, int]:
    """The point that is iterated is the mean and the d x d expected covariance."""
    width = len(problem.mean)
    if problem.rank >= width:
        # The full normal distribution is the same in any units, so it takes the best.
        problem = problem._replace(gains=np.ones(width), rank=width - 1, dimensions=width)

    # The gaps of a column that varies less than the noise are expected to vary as much as that.
    sizes = np.maximum(math.sqrt(_principal(problem, start).noise) / problem.gains, 1.0)
    units = np.append(sizes, np.outer(sizes, sizes))

    def step(point: Host, problem: Problem = problem) -> Step[Expected]:
        given = point * units
        spectrum = _principal(problem, given[width:].reshape(width, width))
        factors, noise = _factors(problem, spectrum), math.sqrt(spectrum.noise)
        expected, cost, slack = _expect(problem, given[:width], factors, noise)
        image, deviations = np.append(expected.mean, expected.matrix), np.sqrt(expected.variances)
        changes = np.abs(image - given) / np.append(deviations, np.outer(deviations, deviations))
        moved = _relative_change(problem, spectrum, _principal(problem, expected.matrix))
        return Step(image / units, cost, slack, max(changes.max(), moved), expected)

    point = np.append(np.zeros(width), start) / units
    if (sample := _sample(problem)) is None:
        return settle(step, point, tol)
    with open_table(
        sample, Request(problem.table.runner.resources._replace(progress=False))
    ) as table:
        sampled = problem._replace(table=table, weights=read_weights(None, len(sample)))
        return settle(step, point, tol, lambda point: step(point, sampled).image)


def by_products(problem: Problem, seed: int, tol: float) -> tuple[Expected, float, int]:
    """Without a d x d matrix: each step is also one of subspace iteration on the covariance.

    The point is the mean, the factors and the noise. Spare vectors speed the iteration up.
    """
    width, count, gains = len(problem.mean), problem.rank, problem.gains
    random = np.random.default_rng(seed).standard_normal((vectors_for(count), width))
    spare, unit = random[count:], math.sqrt(np.mean(gains**2))

    def step(point: Host) -> Step[Expected]:
        nonlocal spare
        factors, noise = point[width:-1].reshape(count, width), abs(point[-1]) * unit
        basis = np.linalg.qr(np.concatenate([factors * gains, spare]).T)[0]
        expected, cost, slack = _expect(
            problem, point[:width], factors, noise, basis * gains[:, None]
        )
        # Nyström's approximation, which is exact on an invariant subspace.
        product = expected.matrix * gains[:, None]
        values, vectors = np.linalg.eigh(basis.T @ product)
        root = product @ (vectors / np.sqrt(np.maximum(values, EPS64 * values[-1])))
        axes, deviations, _ = np.linalg.svd(root, full_matrices=False)
        spare, kept = axes.T[count:], deviations[:count] ** 2
        tail = max(expected.variances @ gains**2 - kept.sum(), 0.0)
        spectrum = _Spectrum(kept, axes.T[:count], tail / (problem.dimensions - count))
        # Factors are known only up to a rotation. Taking the nearest keeps the map smooth.
        found = _factors(problem, spectrum)
        left, _, right = np.linalg.svd(factors @ found.T)
        parts = (expected.mean, (left @ right @ found).ravel(), [math.sqrt(spectrum.noise) / unit])
        image = np.concatenate(parts)
        before = np.linalg.svd(factors * gains, compute_uv=False) ** 2 + noise**2
        moved = _relative_change(
            problem, spectrum._replace(variances=before, noise=noise**2), spectrum
        )
        result = expected._replace(matrix=(axes * deviations).T / gains)
        return Step(image, cost, slack, max(np.abs(image - point)[:-1].max(), moved), result)

    return settle(step, np.concatenate([np.zeros(width), 1e-3 * random[:count].ravel(), [1]]), tol)


def vectors_for(count: int) -> int:
    return 2 * count + 10


def _sample(problem: Problem) -> Host | None:
    """Rows enough to show how a step responds to its point, if they are few beside all."""
    table, (rows, width) = problem.table, problem.table.shape
    count = min(
        rows // _SAMPLED_ONE_IN, int(min(_SAMPLE_BYTES, table.runner.budget / 8) / 8 / width)
    )
    is_enough = count >= _FEWEST_PER_COLUMN * width and problem.weights.roots is None
    return table.pilot(0, count) if is_enough else None


def _expect(
    problem: Problem, mean: Host, factors: Host, noise: float, basis: Host | None = None
) -> tuple[Expected, float, float]:
    """The expected covariance, or its product with a basis. Then the cost, and its rounding."""
    noises = np.maximum(noise / problem.gains, math.sqrt(LEAST_NOISE))
    origin, deviation = problem.mean, problem.deviation
    normal = Normal.of(origin + mean * deviation, noises * deviation, factors / noises)
    units = normal.noise / deviation
    moments = expect(
        problem.table, problem.weights, normal, None if basis is None else basis * units[:, None]
    )
    offset = moments.first * units * problem.center
    second = moments.second * units[:, None]
    if basis is None:
        second = second * units - offset[:, None] * offset
        second = (second + second.T) / 2
    else:
        second -= offset[:, None] * (offset @ basis)
    variances = (moments.squares + moments.doubt) * units**2 - offset**2
    is_floored = units > noise / problem.gains * (1 + 1e-9)
    expected = Expected((normal.mean - origin) / deviation + offset, variances, second, is_floored)
    cost = moments.deviance + 2 * float(problem.observed @ np.log(units))
    # A constant column is observed throughout, at the very centre of the noise.
    cost += 2 * (problem.dimensions - len(units)) * math.log((noises * problem.gains).min())
    return expected, cost, 1000 * EPS64 * (abs(cost) + float(moments.squares.sum()))


def _principal(problem: Problem, covariance: Host) -> _Spectrum:
    gains, count = problem.gains, problem.rank
    backend = host_backend()
    if gains.min() > _EVEN_GAINS:
        values, leading = backend.spectrum(covariance * gains * gains[:, None], count)
        axes = np.asarray(leading(max(1, count))).T
    else:
        # Columns in small units would be lost in the rounding of the large ones' squares.
        sizes = np.sqrt(np.maximum(covariance.diagonal(), 1.0))
        values, vectors = backend.eigh(covariance / sizes / sizes[:, None])
        root = np.asarray(vectors).T * np.sqrt(np.maximum(values, 0))[:, None] * (sizes * gains)
        _, deviations, axes = np.linalg.svd(root)
        values = deviations**2
    values = np.maximum(values, 0.0)
    noise = float(values[count:].sum()) / (problem.dimensions - count)
    return _Spectrum(values[:count], axes[:count], noise)


def _factors(problem: Problem, spectrum: _Spectrum) -> Host:
    variances, axes, noise = spectrum
    return axes * np.sqrt(np.maximum(variances - noise, 0.0))[:, None] / problem.gains


def _relative_change(problem: Problem, before: _Spectrum, after: _Spectrum) -> float:
    """The largest of any component's deviation, or of the noise's."""
    least = float(problem.gains.min()) ** 2
    old, new = (
        np.maximum(np.append(each.variances, each.noise), LEAST_NOISE * least)
        for each in (before, after)
    )
    return float((np.abs(new - old) / (new + _RESOLVED * least)).max()) / 2
