"""Data with no more rows than columns. Solvers see Dᵀ, in blocks of columns."""

from __future__ import annotations

import math

import numpy as np

from longaxis.accuracy import Goal
from longaxis.backends.centring import Centring
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, DType, Host, dot
from longaxis.matrix import passes
from longaxis.matrix.matrix import TOLERATED_OFFSET, Factor, Gram, Matrix, View
from longaxis.matrix.rounding import Rounding
from longaxis.matrix.survey import PassResult, Survey, survey
from longaxis.precisions.floats import FLOAT32, FLOAT64
from longaxis.precisions.precision import Precision
from longaxis.runners.job import Output, Pass


class WideMatrix(Matrix):
    axis = 1

    @property
    def size(self) -> int:
        # A lone row is its own mean, and leaves no dimension to drop.
        return max(1, self.data.table.shape[0] - self.data.center)

    def gram(self, precision: Precision) -> Gram:
        view, count = self.measure(precision)
        precision = view.survey.mode.widened(precision)
        job = passes.gram(precision, self.data.table.shape[0], sums=False)
        square, *_ = parts = view._fold(job, precision.operand)
        _, relative, per_row, is_dither = precision.find_errors(precision, view.backend, parts)
        rounding = Rounding(view.backend, relative, per_row, None, view.lift, is_dither)
        return Gram(view, count + 1, precision, rounding, view.restrict(view.restrict(square).T).T)

    def implicit_gram(self, precision: Precision) -> Gram:
        measured, count = self.measure(precision)
        view = self._view(measured.survey.recentred(self.data, TOLERATED_OFFSET))
        precision = view.survey.mode.widened(precision)
        _, squares = view._fold(passes.moments(), precision.operand)
        per_row = precision.rounding * to_host(squares)
        rounding = Rounding(view.backend, precision.rounding, per_row, columns_of=view.lift)
        return Gram(view, count + 1, precision, rounding)

    def factor(self) -> Factor:
        view, count = self.measure(FLOAT64)
        (triangle,) = view._fold(passes.triangle(self.data.table.shape[0]))
        return Factor(view, count + 1, view.restrict(triangle.T).T)

    def measure(self, precision: Precision) -> tuple[WideView, int]:
        data, found, count = self.data, self.survey, 0
        is_rough = precision.accumulator != F64 and data.scale is not True
        precision = FLOAT32 if is_rough and data.table.sums_float32("thin", 1) else FLOAT64
        if found is None or not self._has_measured(precision):
            # Later passes get a better shift, so only the variances depend on this one.
            inflation = 8.0 if data.scale is True else 256.0
            mode = self._next_mode()
            _, found, count = survey(data, mode, self._read_moments, precision, inflation)
        return self._view(found.recentred(data)), count

    def _view(self, found: Survey) -> WideView:
        return WideView(WideMatrix(self.data, found), found)

    def _read_moments(self, centring: Centring, precision: Precision) -> PassResult:
        job = passes.line_moments()._replace(dtype=precision.operand, centring=centring)
        moments = to_host(self.data.table.map(job, Output(2, F64)))
        return PassResult.of(self.data, None, moments[:, 0], moments[:, 1])


class WideView(View):
    """Centred rows sum to 0, so Dᵀ maps one vector to 0: the square roots of the row weights.

    A Householder reflection takes that vector to the first coordinate, which is dropped. That also
    centres the data exactly, even if the shift that was subtracted is not quite the mean.
    """

    def __init__(self, matrix: WideMatrix, found: Survey) -> None:
        super().__init__(matrix, found, matrix.size)
        self._rows, roots = matrix.data.table.shape[0], matrix.data.weights.roots
        self._mirror: Array | None = None
        if self.size < self._rows:
            mirror = np.ones(self._rows) if roots is None else roots[:]
            mirror /= math.sqrt(dot(mirror, mirror))
            mirror[0] += 1.0
            self._mirror = self.backend.asarray(mirror / math.sqrt(mirror[0]))

    def input_noise(self, vectors: Array, goal: Goal) -> tuple[Host, float]:
        """One level L for all directions, since each mixes the rounding Pⱼ of many columns.

        A column that is far noisier than the rest takes up one direction and spares the others, so
        L solves rows · L = Σⱼ min(Pⱼ, L). `finish.py` later adds the rounding along each axis.
        """
        noise, count = self.columns.rounding_noise(goal.dtype), vectors.shape[1]
        level = float(noise.sum()) / self._rows
        while (loud := noise > level).any():
            spared = self._rows - int(np.count_nonzero(loud))
            lower = float(noise.sum(where=~loud)) / max(1, spared)
            if not lower < level:
                break
            level = lower
        return np.full(count, level), level * (self.size - count)

    def squares_outside(self, vectors: Array) -> float:
        backend, axes = self.backend, self.lift(vectors)
        if self._mirror is not None:
            null = self._reflect(backend.asarray(np.eye(self._rows, 1)))
            axes = backend.xp.concat([null, axes], axis=1)
        (total,) = self._fold(passes.residual_squares(axes, backend.zeros((self._rows,))))
        return float(backend.to_host(total)[0])

    def axes(self, vectors: Array, count: int, operand: DType, dtype: DType) -> Array:
        """`count` columns in feature space, in one more pass: Dᵀu for each vector, then zeros."""
        backend, basis = self.backend, self.lift(vectors)
        if count > basis.shape[1]:
            padding = backend.zeros((self._rows, count - basis.shape[1]))
            basis = backend.xp.concat([basis, padding], axis=1)
        job = self._job(passes.affine(basis), operand)
        return backend.asarray(self.data.table.map(job, Output(count, dtype)))

    def lift(self, basis: Array) -> Array:
        if self._mirror is None:
            return basis
        backend = self.backend
        return self._reflect(backend.xp.concat([backend.zeros((1, basis.shape[1])), basis]))

    def restrict(self, image: Array) -> Array:
        return image if self._mirror is None else self._reflect(image)[1:, :]

    def _reflect(self, matrix: Array) -> Array:
        """In the matrix's own memory."""
        assert self._mirror is not None
        along = self.backend.combine_rows(self._mirror, matrix)
        return self.backend.subtract_outer(matrix, self._mirror, along)

    def _job(self, job: Pass, dtype: DType = F64) -> Pass:
        centring = self.survey.mode.centring.times(self.columns.factor)
        return job._replace(dtype=dtype, centring=centring, axis=1)
