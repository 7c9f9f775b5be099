"""How far each row lies outside the bulk of the rows, judged by a few scores and a residual.

Each test starts from a core that holds no outliers, and lets in every row that the rows so far make
plausible. Each gives an excess for every row, which is above 1 for an outlier.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from longaxis.dtypes import TINY, Host
from longaxis.fit.robust import splits
from longaxis.model.limits import hotelling_limit

CORE = 0.7
"""The share of the rows that is always kept. It allows for 25% of outliers, and sampling error."""
_FALSE_SHARE = 0.025
"""Of the rows that a test leaves out, about this share are normal ones."""
_MOST_STEPS = 30
_LEAST_VARIANCE = 0.1
"""The least variance of a direction, as a share of that of the first component left out."""
_USUAL = 0.995
"""The quantile of the other rows' distances that the middle row of a cluster must pass."""
_LARGE_GROUP, _FARTHER = 0.1, 1.5
"""If over `_LARGE_GROUP` of the other rows form a group too, a cluster counts as outliers only if
it lies `_FARTHER` times as far off as that group."""
_ROUNDING = 1e-14


class Positions(NamedTuple):
    """Where some rows lie in the model of one round."""

    scores: Host
    residuals: Host
    """Each row's squared distance from the span of the axes."""

    def of_rows(self, rows: Host) -> Positions:
        return Positions(self.scores[rows], self.residuals[rows])


class Judge(NamedTuple):
    """The tests of one round."""

    sample: Positions
    """The rows that the bulk is estimated from."""
    core: int
    """How many of them are taken to be no outliers."""
    largest_group: float
    """The most rows of the sample that a nearby cluster may hold and still count as outliers."""
    components: int
    """How many components the final fit will keep."""
    floor: Host
    """The covariance that rounding and discrete columns give the scores. Every estimate adds it."""
    least_residual: float
    """A squared residual below this never makes a row an outlier."""

    def excess(self, rows: Positions, counts: Host) -> Host:
        """Each row's largest excess in any test. `counts` says how many rows each stands for."""
        bulk, inside = self._bulk()
        distances = bulk.distances(rows.scores)
        excess = distances / _limit(distances, counts, bulk.rows, len(self.floor))
        if (group := self._group(self.sample.of_rows(inside))) is not None:
            direction, cut = group
            above = rows.scores @ direction - cut
            excess = np.maximum(excess, (1 + above) * (above > 0))
        if rows.residuals.max() > self.least_residual:
            off = self._residual_excess(rows.residuals, counts)
            excess = np.maximum(excess, off * (rows.residuals > self.least_residual))
        return excess

    def _bulk(self) -> tuple[_Ellipsoid, Host]:
        """The ellipsoid of the bulk, grown from the core, and which sampled rows it holds."""
        scores, outlying = self.sample.scores, self._outlyingness()
        inside = outlying <= np.partition(outlying, self.core - 1)[self.core - 1]
        for _ in range(_MOST_STEPS):
            bulk = _Ellipsoid.of(scores[inside], self.floor).widened(self.components)
            distances = bulk.distances(scores)
            limit = _limit(distances, np.ones(len(scores)), bulk.rows, len(self.floor))
            if not (joins := (distances <= limit) & ~inside).any():
                break
            inside |= joins
        return bulk, inside

    def _outlyingness(self) -> Host:
        """Stahel–Donoho outlyingness: the most that a row stands out along any of many directions.

        Along each, the yardstick is the shortest interval that holds a core.
        """
        whole = _Ellipsoid.of(self.sample.scores, self.floor)
        points = whole.whitened(self.sample.scores)
        directions = splits.promising(points)
        along = splits.along(directions, points)
        ordered = np.sort(along, axis=1)
        halves = (ordered[:, self.core - 1 :] - ordered[:, : len(points) - self.core + 1]) / 2
        shortest = np.arange(len(along)), halves.argmin(axis=1)
        middle = ordered[shortest] + halves[shortest]
        in_scores = directions @ whole.whitening.T
        floor = np.sum(in_scores @ self.floor * in_scores, axis=1)
        spread = np.sqrt(halves[shortest] ** 2 + floor + _ROUNDING)
        return (np.abs(along - middle[:, None]) / spread[:, None]).max(axis=0)

    def _group(self, inside: Positions) -> tuple[Host, float] | None:
        """Finds a cluster of outliers inside the bulk, as a direction and a cut along it."""
        whole = _Ellipsoid.of(inside.scores, self.floor)
        points = whole.whitened(inside.scores)
        found = splits.clear_splits(points)
        is_small = found.sizes <= min(self.largest_group, len(points) - self.core)
        if not is_small.any():
            return None
        direction, cut = found.directions[is_small][0], found.cuts[is_small][0]
        is_member = points @ direction > cut
        rest = inside.scores[~is_member]
        others = _Ellipsoid.of(rest, self.floor)
        # The cluster is kept if its distances are usual under a model of the other rows.
        squares, kept = others.whitened(inside.scores) ** 2, slice(self.components)
        left_out = squares[:, kept.stop :] @ others.variances[kept.stop :] + inside.residuals
        if not any(
            np.median(distances[is_member]) > np.quantile(distances[~is_member], _USUAL)
            for distances in (squares[:, kept].sum(axis=1), left_out)
        ):
            return None
        # It is also kept if the others form groups about as far apart, as several species do.
        rest_points = others.whitened(rest)
        later = splits.clear_splits(rest_points)
        is_large = later.sizes > _LARGE_GROUP * others.rows
        groups = later.directions[is_large] @ rest_points.T > later.cuts[is_large, None]
        apart = _distance_between(inside.scores, is_member)
        if any(_FARTHER * _distance_between(rest, group) > apart for group in groups):
            return None
        in_scores = whole.whitening @ direction
        return in_scores, cut + whole.centre @ in_scores

    def _residual_excess(self, residuals: Host, counts: Host) -> Host:
        # The fourth root of a sum of squares is close to normal, far into its upper tail.
        roots, size = np.sort(np.sqrt(np.sqrt(self.sample.residuals))), self.core

        def excess(values: Host, counts: Host) -> Host:
            bulk = roots[:size]
            distances = np.maximum(values - bulk.mean(), 0) ** 2 / (bulk.var(ddof=1) + TINY)
            return distances / _limit(distances, counts, size, 1, tails=2)

        for _ in range(_MOST_STEPS):
            if (grown := np.count_nonzero(excess(roots, np.ones(len(roots))) <= 1)) <= size:
                break
            size = int(grown)
        return excess(np.sqrt(np.sqrt(residuals)), counts)


class _Ellipsoid(NamedTuple):
    centre: Host
    axes: Host
    """As columns, in the order of falling variance."""
    variances: Host
    rows: int

    @classmethod
    def of(cls, points: Host, floor: Host) -> _Ellipsoid:
        centre = points.mean(axis=0)
        centred = points - centre
        variances, axes = np.linalg.eigh(
            splits.product(centred.T, centred) / (len(points) - 1) + floor
        )
        variances = np.maximum(variances, _ROUNDING * variances[-1] + TINY)
        return cls(centre, axes[:, ::-1], variances[::-1], len(points))

    @property
    def whitening(self) -> Host:
        return self.axes / np.sqrt(self.variances)

    def widened(self, components: int) -> _Ellipsoid:
        """Widens the directions that are far narrower than the first component left out, since rows
        that stand out only there cannot harm the fit.

        Real tables have many such directions, as where one column is the logarithm of another.
        """
        least = _LEAST_VARIANCE * self.variances[min(components, len(self.variances) - 1)]
        return self._replace(variances=np.maximum(self.variances, least))

    def whitened(self, points: Host) -> Host:
        whitened = splits.product(points, self.whitening)
        whitened -= self.centre @ self.whitening
        return whitened

    def distances(self, points: Host) -> Host:
        whitened = self.whitened(points)
        return np.einsum("ij,ij->i", whitened, whitened)


def _distance_between(points: Host, is_member: Host) -> float:
    """The distance between the mean of a group and that of the other points."""
    return float(np.linalg.norm(points[is_member].mean(axis=0) - points[~is_member].mean(axis=0)))


def _limit(distances: Host, counts: Host, rows: int, width: int, tails: int = 1) -> float:
    """The limit on T² for a fit of so many rows, by Benjamini and Hochberg's false discovery rate.

    The fewer rows lie beyond it, the farther out it moves. So normal data usually loses none.
    `tails` is 2 for a square that only counts on one side.
    """
    total = counts.sum()
    beyond = (1 - CORE) * total
    while True:
        limit = hotelling_limit(width, rows, tails * _FALSE_SHARE * beyond / total)
        is_beyond = distances > limit
        distances, counts = distances[is_beyond], counts[is_beyond]
        earlier, beyond = beyond, counts.sum()
        if not 0 < beyond < 0.98 * earlier:
            return limit
