"""A digest of some rows, which is all that a fit needs of them, and how two digests merge.

    G = G₁ + G₂ + (W₁W₂ / W) δδᵀ,    δ = mean₂ − mean₁

A digest holds G itself, which is cheap to add to, or a factor R with RᵀR = G, which is as accurate
as a QR of the rows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from longaxis.backends.base import Backend
from longaxis.backends.factorisations import graded_factor
from longaxis.dtypes import EPS64, Host, two_sum
from longaxis.matrix.survey import RESCALE

_LARGEST_EXPONENT = 330


class Digest(NamedTuple):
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
    depth: int = 0
    """The depth of the tree of QR merges behind a factor."""

    @property
    def squares(self) -> Host:
        if self.is_gram:
            return np.maximum(np.diagonal(self.matrix), 0.0)
        return np.einsum("ij,ij->j", self.matrix, self.matrix)

    def as_factor(self, backend: Backend) -> Digest:
        if not self.is_gram:
            return self
        factor, rounding = graded_factor(backend, self.matrix)
        noise = self.noise + rounding * self.squares
        return self._replace(matrix=backend.to_host(factor), is_gram=False, noise=noise)

    def merged(self, other: Digest, backend: Backend) -> Digest:
        """Both must be Gram matrices, or both factors."""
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
            stacked = np.vstack([heavy.matrix, light.matrix, between])
            matrix = backend.to_host(backend.triangle(stacked))
        rounding = max(self.rounding, other.rounding)
        depth = 0 if self.is_gram else max(self.depth, other.depth) + 1
        return Digest(weight, mean, low, unit, matrix, self.is_gram, noise, rounding, depth)

    def _in(self, unit: Host | None) -> Digest:
        if unit is None and self.unit is None:
            return self
        ratio = (1.0 if unit is None else unit) / (1.0 if self.unit is None else self.unit)
        ratio = np.where(self.squares > 0, ratio, 0.0)
        matrix = self.matrix * ratio
        if self.is_gram:
            matrix *= ratio[:, None]
        return self._replace(unit=unit, matrix=matrix, noise=self.noise * ratio * ratio)


def _common_unit(first: Digest, second: Digest, half_difference: Host) -> Host | None:
    exponents = np.log2(np.abs(half_difference))
    for digest in (first, second):
        size = np.log2(digest.squares / digest.weight) / 2
        exponents = np.maximum(
            exponents, size if digest.unit is None else size - np.log2(digest.unit)
        )
    extreme = np.isfinite(exponents) & (np.abs(exponents) > _LARGEST_EXPONENT)
    return np.where(extreme, RESCALE ** -np.sign(exponents), 1.0) if extreme.any() else None
