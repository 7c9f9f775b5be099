"""A digest is all that a fit needs of some rows: their total weight W, mean and Gram matrix G.

    G = G₁ + G₂ + (W₁W₂ / W) δδᵀ,    δ = mean₂ − mean₁

merges two digests. Each holds G itself, which is cheap to add to, or a factor R with RᵀR = G, which
is as accurate as a QR of the rows.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.base import Backend
from longaxis.backends.factorisations import graded_factor
from longaxis.backends.libraries import to_host
from longaxis.dtypes import EPS64, Host, two_sum
from longaxis.matrix.survey import RESCALE

_LARGEST_EXPONENT = 330


class Digest(NamedTuple):
    weight: float
    mean: Host
    mean_low: Host
    """The true mean minus `mean`. Without it, δ loses its digits if the means are far from 0."""
    unit: Host | None
    """Powers of two that keep the squares of extreme columns in range."""
    matrix: Any
    """On the host, or in a running stream on the card of its latest batch."""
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
            return np.maximum(to_host(self.matrix.diagonal()), 0.0)
        if isinstance(self.matrix, np.ndarray):
            return np.einsum("ij,ij->j", self.matrix, self.matrix)
        return to_host((self.matrix * self.matrix).sum(axis=0))

    def on(self, backend: Backend) -> Digest:
        return self._replace(matrix=backend.asarray(self.matrix))

    def as_factor(self, backend: Backend) -> Digest:
        if not self.is_gram:
            return self
        factor, rounding = graded_factor(backend, backend.asarray(self.matrix))
        noise = self.noise + rounding * self.squares
        return self._replace(matrix=backend.keep(factor), is_gram=False, noise=noise)

    def merged(self, other: Digest, backend: Backend) -> Digest:
        """Both must be Gram matrices, or both factors."""
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        heavy, light, weight = heavy.on(backend), light.on(backend), heavy.weight + light.weight
        # Halved, because the difference of two finite means can overflow.
        half = (light.mean / 2 - heavy.mean / 2) + (light.mean_low - heavy.mean_low) / 2
        mean, low = two_sum(heavy.mean, heavy.mean_low + half * (2 * light.weight / weight))
        unit = _common_unit(heavy, light, half)
        heavy, light = heavy._in(unit, backend), light._in(unit, backend)
        between = half if unit is None else half * unit
        row = backend.asarray(between * (2 * math.sqrt(heavy.weight / weight * light.weight)))
        noise = heavy.noise + light.noise
        if self.is_gram:
            matrix = row[:, None] * row
            matrix += light.matrix
            matrix += heavy.matrix
            noise += EPS64 * np.abs(backend.diagonal(matrix))
        else:
            matrix = backend.triangle(backend.xp.concat([heavy.matrix, light.matrix, row[None, :]]))
        kept, rounding = backend.keep(matrix), max(self.rounding, other.rounding)
        depth = 0 if self.is_gram else max(self.depth, other.depth) + 1
        return Digest(weight, mean, low, unit, kept, self.is_gram, noise, rounding, depth)

    def _in(self, unit: Host | None, backend: Backend) -> Digest:
        if unit is None and self.unit is None:
            return self
        ratio = (1.0 if unit is None else unit) / (1.0 if self.unit is None else self.unit)
        ratio = np.where(self.squares > 0, ratio, 0.0)
        factors = backend.asarray(ratio)
        matrix = self.matrix * factors
        if self.is_gram:
            matrix *= factors[:, None]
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
