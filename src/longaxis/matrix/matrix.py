"""D, the weighted, centred and scaled table, as operations. It is never built or changed.

A `Matrix` offers the passes over the data that also measure its columns. Each returns a `View`: D,
transposed if it is wide, without the directions known to have no variance. Solvers work in the
view's `size` coordinates, so only a view can be multiplied by their vectors.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from longaxis.accuracy import Goal
from longaxis.dtypes import F64, Array, DType, Host, Parts
from longaxis.matrix import passes
from longaxis.matrix.digest import Digest
from longaxis.matrix.rounding import Rounding
from longaxis.matrix.survey import Data, ReadMode, Survey, first_mode
from longaxis.precisions.precision import Precision
from longaxis.runners.job import Pass

TOLERATED_OFFSET = 2.0
"""Up to this mean² / variance, products with a few vectors correct for the mean afterwards, since
subtracting it first would take a third of their time. The estimates count the extra rounding."""


class Gram(NamedTuple):
    """DᵀD, either formed or as products with the data."""

    view: View
    passes: int
    precision: Precision
    """That of the pass, which is finer than was asked if the data's range demands it."""
    rounding: Rounding
    square: Array | None = None
    digest: Callable[[], Digest] | None = None

    def times(self, basis: Array) -> Array:
        if self.square is None:
            return self.view.product(basis, self.precision)[0]
        backend = self.view.backend
        image = backend.matmul(self.square, backend.xp.astype(basis, self.square.dtype, copy=False))
        return backend.astype(image, F64)


class Factor(NamedTuple):
    """R with RᵀR = DᵀD, from Householder QR in float64."""

    view: View
    passes: int
    triangle: Array
    digest: Callable[[], Digest] | None = None


class Matrix(ABC):
    axis: int
    """The long axis of the table, along which it is cut into blocks."""

    def __init__(self, data: Data, survey: Survey | None = None) -> None:
        self.data, self.survey = data, survey

    @property
    @abstractmethod
    def size(self) -> int:
        """At least the size of any of its views."""

    @abstractmethod
    def gram(self, precision: Precision) -> Gram: ...

    @abstractmethod
    def implicit_gram(self, precision: Precision) -> Gram: ...

    @abstractmethod
    def factor(self) -> Factor: ...

    @abstractmethod
    def measure(self, precision: Precision) -> tuple[View, int]:
        """A view, and the passes that it took."""

    def _next_mode(self) -> ReadMode:
        known = self.survey
        return first_mode(self.data) if known is None else known.recentred(self.data).mode

    def _has_measured(self, precision: Precision) -> bool:
        return self.survey is not None and self.survey.precision.rounding <= precision.rounding


class View(ABC):
    inherited: Rounding | None = None
    """The rounding already in the table, if that is the factor of an earlier Gram matrix."""
    remainder: Host | None = None
    """The mean minus the shift (see `survey.py`), if products must be corrected for it."""

    def __init__(self, matrix: Matrix, survey: Survey, size: int) -> None:
        self.matrix = matrix
        """The matrix with what this view has measured, so that the next step can start from it."""
        self.data, self.survey, self.columns = matrix.data, survey, survey.columns
        self.backend, self.size = matrix.data.table.backend, size

    def product(self, basis: Array, precision: Precision) -> tuple[Array, Array]:
        """Dᵀ(DW) for the basis W, and (DW)ᵀ(DW), whose rounding follows the size of DW, not D."""
        image, *square = self._fold(passes.product(*self._operands(basis)), precision.operand)
        if self.remainder is not None:
            image = self.backend.subtract_outer(
                image, self.backend.asarray(self.remainder), square[1]
            )
        return self.restrict(image), demeaned(self.data, *square)

    def gram_in(self, basis: Array) -> Array:
        """(DW)ᵀ(DW) in float64."""
        return demeaned(self.data, *self._fold(passes.gram_in(*self._operands(basis))))

    def triangle_in(self, basis: Array) -> Array:
        """The R of a QR factorisation of DW."""
        ones = self.remainder is not None
        (factor,) = self._fold(passes.triangle(basis.shape[1], *self._operands(basis), ones=ones))
        return factor[1:, 1:] if ones else factor

    @abstractmethod
    def squares_outside(self, vectors: Array) -> float:
        """‖D − DVVᵀ‖², from the residuals themselves, so that nothing cancels."""

    @abstractmethod
    def input_noise(self, vectors: Array, goal: Goal) -> tuple[Host, float]:
        """The σ² that the input's own rounding would give each vector, and all other directions."""

    @abstractmethod
    def lift(self, basis: Array) -> Array:
        """Turn vectors in the view's coordinates into ones that the table's blocks can multiply."""

    @abstractmethod
    def restrict(self, image: Array) -> Array:
        """The transpose of `lift`. It may overwrite the image."""

    def digest_of(self, factor: Array, rounding: float) -> Digest | None:
        """A `Digest` from a factor of DᵀD whose eigenvalues have this relative error, if tall."""
        return None

    def _job(self, job: Pass, dtype: DType = F64) -> Pass:
        return job._replace(dtype=dtype, centring=self.survey.mode.centring)

    def _fold(self, job: Pass, dtype: DType = F64) -> Parts:
        return self.data.table.fold(self._job(job, dtype))

    def _operands(self, basis: Array) -> tuple[Array, Array | None]:
        lifted, remainder = self.lift(basis), self.remainder
        return lifted, None if remainder is None else self.backend.combine_rows(remainder, lifted)


def demeaned(data: Data, square: Array, sums: Array | None = None) -> Array:
    """A Gram matrix about the mean, from one about the shift and the column sums."""
    if sums is None:
        return square
    return data.table.backend.subtract_outer(square, sums / data.weight, sums)
