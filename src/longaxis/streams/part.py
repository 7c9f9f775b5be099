"""A summary of some rows, and how two summaries merge.

    G = G₁ + G₂ + (W₁W₂ / W) δδᵀ,    δ = mean₂ − mean₁

A part holds G itself, which is cheap to add to, or a factor R with RᵀR = G, which is as accurate
as a QR of the rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from longaxis.backends.base import Backend
from longaxis.dtypes import EPS64, Host, two_sum
from longaxis.solvers.factor import graded_factor
from longaxis.sources.survey import RESCALE
from longaxis.sources.tall import TallSource

_LARGEST_EXPONENT = 330


@dataclass(slots=True, eq=False)
class Part:
    weight: float
    mean: Host
    mean_low: Host
    """What float64 leaves of the mean. Without it, δ is lost at large offsets."""
    unit: Host | None
    """Powers of two that keep the squares of extreme columns in range."""
    matrix: Host
    is_gram: bool
    noise: Host
    """The rounding that Gram matrices have left on each column, accumulated."""
    rounding: float
    """The largest relative rounding of any of those Gram matrices."""
    level: int = 0
    """The depth of the tree of QR merges behind a factor."""

    @classmethod
    def of(cls, source: TallSource) -> Part:
        """What the source's latest direct pass learnt."""
        assert source.summary is not None
        (matrix, is_gram, rounding), columns = source.summary, source.columns
        matrix, weight_unit = source.backend.to_host(matrix), columns.weight_unit
        if weight_unit != 1:
            matrix = matrix * (weight_unit if is_gram else math.sqrt(weight_unit))
        noise = is_gram * rounding * weight_unit * source.survey.raw_squares
        weight = columns.totals.weight
        return cls(
            weight, columns.mean, columns.mean_low, columns.unit, matrix, is_gram, noise, rounding
        )

    @property
    def squares(self) -> Host:
        if self.is_gram:
            return np.maximum(np.diagonal(self.matrix), 0.0)
        return np.einsum("ij,ij->j", self.matrix, self.matrix)

    def as_factor(self, backend: Backend) -> Part:
        if not self.is_gram:
            return self
        factor, rounding = graded_factor(backend, self.matrix)
        noise = self.noise + rounding * self.squares
        return replace(self, matrix=factor, is_gram=False, noise=noise)

    def merged(self, other: Part, backend: Backend) -> Part:
        """Both parts must be Gram matrices, or both factors."""
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        weight = heavy.weight + light.weight
        # Halved, because the difference of two finite means can overflow.
        half = (light.mean / 2 - heavy.mean / 2) + (light.mean_low - heavy.mean_low) / 2
        mean, low = two_sum(heavy.mean, heavy.mean_low + half * (2 * light.weight / weight))
        unit = _common_unit(heavy, light, half)
        heavy, light = heavy._in(unit), light._in(unit)
        between = half if unit is None else half * unit
        between = between * (2 * math.sqrt(heavy.weight / weight * light.weight))
        noise = heavy.noise + light.noise
        if self.is_gram:
            matrix = np.outer(between, between)
            matrix += light.matrix
            matrix += heavy.matrix
            noise += EPS64 * np.abs(np.diagonal(matrix))
        else:
            matrix = backend.triangle(np.vstack([heavy.matrix, light.matrix, between]))
        rounding, level = max(self.rounding, other.rounding), max(self.level, other.level) + 1
        return Part(
            weight,
            mean,
            low,
            unit,
            matrix,
            self.is_gram,
            noise,
            rounding,
            level * (not self.is_gram),
        )

    def _in(self, unit: Host | None) -> Part:
        if unit is None and self.unit is None:
            return self
        ratio = (1.0 if unit is None else unit) / (1.0 if self.unit is None else self.unit)
        ratio = np.where(self.squares > 0, ratio, 0.0)
        matrix = self.matrix * ratio
        if self.is_gram:
            matrix *= ratio[:, None]
        return replace(self, unit=unit, matrix=matrix, noise=self.noise * ratio * ratio)


def _common_unit(first: Part, second: Part, half_difference: Host) -> Host | None:
    exponents = np.log2(np.abs(half_difference))
    for part in (first, second):
        size = np.log2(part.squares / part.weight) / 2
        exponents = np.maximum(exponents, size if part.unit is None else size - np.log2(part.unit))
    extreme = np.isfinite(exponents) & (np.abs(exponents) > _LARGEST_EXPONENT)
    return np.where(extreme, RESCALE ** -np.sign(exponents), 1.0) if extreme.any() else None
