"""The matrix D, weighted, centred and scaled, as the operations that solvers need.

Solvers see a tall matrix with `size` columns, from which the directions known to be null have
been removed. It is never built.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np

from longaxis.accuracy import GRAM_ROUNDING, Goal, Noise
from longaxis.dtypes import EPS, F64, Array, DType, Host
from longaxis.sources import kernels
from longaxis.sources.columns import Columns
from longaxis.sources.kernels import Parts
from longaxis.sources.survey import Survey
from longaxis.sources.table import Pass


class Source(ABC):
    axis: int
    """The long axis of the table, along which it is cut into blocks."""
    multiplies_exactly = False
    """Whether the Gram matrix is exact although its products are in float32."""

    def __init__(self, survey: Survey) -> None:
        table = survey.table
        self.survey, self.table, self.backend = survey, table, table.backend
        self.length, self.across = table.shape[self.axis], table.shape[1 - self.axis]
        self.size = self.across
        self.dtype: DType = F64
        """The precision of the latest pass."""
        self.last_gram: Array | None = None

    @property
    def columns(self) -> Columns:
        return self.survey.columns

    # Operations

    @abstractmethod
    def measure(self, dtype: DType, *, lenient: bool = False) -> None:
        """Learn the columns' statistics and `size`, before operations that take a basis."""

    @abstractmethod
    def gram(self, dtype: DType) -> Array:
        """DᵀD, with the products in `dtype` or better."""

    @abstractmethod
    def triangle(self) -> Array:
        """A matrix R with RᵀR = DᵀD, from Householder QR in float64."""

    def gram_in(self, basis: Array) -> Array:
        """(DW)ᵀ(DW) in float64."""
        kernel = partial(kernels.gram, sums=self._demeans)
        return self._demeaned(*self._fold_in(kernel, basis, F64, min_length=self._gram_length))

    def triangle_in(self, basis: Array) -> Array:
        """The R of DW."""
        kernel = partial(kernels.triangle, ones=self._demeans)
        (factor,) = self._fold_in(kernel, basis, F64, **kernels.by_qr(basis.shape[1]))
        return factor[1:, 1:] if self._demeans else factor

    def product(self, basis: Array, dtype: DType) -> tuple[Array, Array]:
        """Dᵀ(DW), and (DW)ᵀ(DW) with an error that is small beside its own diagonal."""
        self.dtype = self._thin_precision(dtype)
        image, *square = self._fold_in(kernels.product, basis, self.dtype, min_length=256)
        if self._demeans:
            image -= self.backend.asarray(self.survey.remainder)[:, None] * square[1]
        return self._restrict(image), self._demeaned(*square)

    @abstractmethod
    def axes(self, vectors: Array, count: int, *, lenient: bool) -> Array:
        """`count` columns in feature space: one per vector, then any that are known, or zero."""

    def supersede_gram(self, factor: Array | None, rounding: float = 0.0) -> None:  # noqa: B027
        """The Gram matrix was not accurate enough: later rows must build on this factor, if any."""

    # What rounding does

    def noise(self, squares: Host, vectors: Array, dtype: DType | None) -> Noise | None:
        """The rounding of a Gram matrix formed in `dtype`, or of none, along each vector.

        It follows the norms of the columns as multiplied, so a poor shift adds to it.
        """
        if dtype is None:
            return None
        rounding = GRAM_ROUNDING * EPS[dtype]
        spread = self._along(self._diagonal(), self._coordinates(vectors))
        return Noise(rounding * (squares + self._drift(vectors)), rounding * spread)

    def noise_elsewhere(self, vectors: Array, dtype: DType | None) -> float:
        """The most that `noise` shares along any direction orthogonal to the vectors."""
        if dtype is None:
            return 0.0
        return GRAM_ROUNDING * EPS[dtype] * self._most_elsewhere(self._diagonal(), vectors)

    @abstractmethod
    def noise_level(self, vectors: Array, goal: Goal) -> Host:
        """The singular value that the input's own rounding would give each direction."""

    # For the two orientations

    _demeans = False
    """Whether results must be corrected for what the shift leaves of the mean."""

    @abstractmethod
    def _lift(self, basis: Array) -> Array:
        """From the solvers' coordinates to an operand for the blocks."""

    @abstractmethod
    def _restrict(self, image: Array) -> Array:
        """The transpose of `_lift`."""

    @abstractmethod
    def _diagonal(self) -> Host:
        """The squared norms of the columns that were multiplied."""

    def _coordinates(self, vectors: Array) -> Array:
        """The vectors in the coordinates of `_diagonal`."""
        return vectors

    def _drift(self, vectors: Array) -> Host | float:
        return 0.0

    def _job(self, kernel: Any, dtype: DType, **details: Any) -> Pass:
        return self.survey.next_pass(kernel, dtype, axis=self.axis, **details)

    # Shared pieces

    @property
    def _gram_length(self) -> int:
        return min(max(12 * self.across, 1024), 8192)

    def _gram_pass(self, dtype: DType, *, longest: int | None = None) -> Parts:
        kernel = partial(kernels.gram, sums=self._demeans or bool(longest), longest=longest)
        details = {"form": "gram", "width": self.across, "min_length": self._gram_length}
        return self.table.fold(self._job(kernel, dtype, **details))

    def _whole_triangle(self) -> Array:
        kernel = partial(kernels.triangle, ones=self._demeans)
        details = {"form": "dense", "width": self.across, **kernels.by_qr(self.across)}
        self.dtype = F64
        return self.table.fold(self._job(kernel, F64, **details))[0]

    def _gram_precision(self, dtype: DType) -> DType:
        sparse_product = self.table.gram_flops(self.axis) is not None or self.table.lazy
        return F64 if self.survey.needs_float64 or (self.table.sparse and sparse_product) else dtype

    def _thin_precision(self, dtype: DType) -> DType:
        # Sparse products add up whole columns in one running sum, too long for float32.
        return F64 if self.survey.needs_float64 or self.table.sparse else dtype

    def _fold_in(self, kernel: Any, basis: Array, dtype: DType, **details: Any) -> Parts:
        lifted = self._lift(basis)
        offset = self.backend.asarray(self.survey.remainder) @ lifted if self._demeans else None
        job = self._job(kernel, dtype, operands=(lifted, offset), width=basis.shape[1], **details)
        return self.table.fold(job)

    def _demeaned(self, square: Array, sums: Array | None = None) -> Array:
        if sums is not None:
            square -= (sums / self.survey.weight)[:, None] * sums
        return square

    def _along(self, diagonal: Host, vectors: Array) -> Host:
        """Σⱼ vⱼ² diagonalⱼ for each vector."""
        return self.backend.to_host(self.backend.asarray(diagonal) @ (vectors * vectors))

    def _most_elsewhere(self, diagonal: Host, vectors: Array) -> float:
        # A unit vector orthogonal to them has at most 1 − Σᵢ vᵢⱼ² of its weight on column j.
        taken = self.backend.to_host(self.backend.row_squares(self._coordinates(vectors)))
        order = np.argsort(-diagonal)
        filled = np.minimum(np.cumsum(np.clip(1 - taken[order], 0, 1)), 1.0)
        return float(np.diff(filled, prepend=0.0) @ diagonal[order])
