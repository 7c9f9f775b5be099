"""Data with more rows than columns. The first pass measures the columns as it goes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from longaxis.accuracy import Goal
from longaxis.backends.centring import Centring
from longaxis.dtypes import Array, Host, Parts, dot
from longaxis.matrix import passes
from longaxis.matrix.digest import Digest
from longaxis.matrix.matrix import TOLERATED_OFFSET, Factor, Gram, Matrix, View, demeaned
from longaxis.matrix.rounding import Rounding, along, freedom
from longaxis.matrix.survey import Data, PassResult, Survey, survey
from longaxis.precisions.floats import FLOAT64
from longaxis.precisions.precision import Precision
from longaxis.runners.job import Pass

type Reader = Callable[[Centring, Precision], PassResult]


class TallMatrix(Matrix):
    """Constant columns are removed: they are null directions that need no arithmetic."""

    axis = 0

    def __init__(self, data: Data, survey: Survey | None = None, live: Host | None = None) -> None:
        super().__init__(data, survey)
        self.live = live
        """The columns that vary, if some do not. The first survey decides for all later ones."""

    @property
    def size(self) -> int:
        return self.data.table.shape[1]

    def gram(self, precision: Precision) -> Gram:
        (square, errors), view, count = self._survey(self._read_gram, precision)
        digest = partial(view.digest, square, errors.relative, errors.per_column)
        rounding = view.rounding(errors.relative, errors.per_column)
        rounding = rounding._replace(is_dither=errors.is_dither)
        restricted = view.restrict_both(square)
        return Gram(view, count, view.survey.precision, rounding, restricted, digest)

    def implicit_gram(self, precision: Precision) -> Gram:
        measured, count = self.measure(precision)
        view = self._view(measured.survey.recentred(self.data, TOLERATED_OFFSET), measured.live)
        precision = view.survey.mode.widened(precision)
        per_column = precision.rounding * view.survey.raw_squares(self.data)
        return Gram(view, count, precision, view.rounding(precision.rounding, per_column))

    def factor(self) -> Factor:
        triangle, view, count = self._survey(self._read_triangle, FLOAT64)
        digest = partial(view.digest, triangle, 0.0)
        return Factor(view, count, view.restrict(triangle.T).T, digest)

    def measure(self, precision: Precision) -> tuple[TallView, int]:
        # Divisors that were measured in float32 would use up much of its tolerance.
        precision = FLOAT64 if self.data.scale is True else precision
        if self.survey is not None and self._has_measured(precision):
            return self._view(self.survey.recentred(self.data), self.live), 0
        _, view, count = self._survey(self._read_moments, precision)
        return self._view(view.survey.recentred(self.data), view.live), count

    def _survey(self, read: Reader, precision: Precision) -> tuple[Any, TallView, int]:
        result, found, count = survey(self.data, self._next_mode(), read, precision)
        live = live_columns(found.columns.squares) if self.survey is None else self.live
        return result, self._view(found, live), count

    def _view(self, found: Survey, live: Host | None) -> TallView:
        return TallView(TallMatrix(self.data, found, live), found)

    def _fold(self, job: Pass, centring: Centring, precision: Precision) -> Parts:
        return self.data.table.fold(job._replace(centring=centring, dtype=precision.operand))

    def _read_moments(self, centring: Centring, precision: Precision) -> PassResult:
        parts = self._fold(passes.moments(), centring, precision)
        return PassResult.of(self.data, None, *map(self.data.table.backend.to_host, parts))

    def _read_gram(self, centring: Centring, precision: Precision) -> PassResult:
        data, backend = self.data, self.data.table.backend
        job = passes.gram(precision, self.size, sums=data.center)
        parts = self._fold(job, centring, precision)
        errors = precision.find_errors(precision, backend, parts)
        sums = parts[1] if data.center else None
        result = demeaned(data, parts[0], sums), errors
        on_host = None if sums is None else backend.to_host(sums)
        return PassResult.of(data, result, on_host, errors.squares)

    def _read_triangle(self, centring: Centring, precision: Precision) -> PassResult:
        (factor,) = self._fold(
            passes.triangle(self.size, ones=self.data.center), centring, precision
        )
        return self._centred(factor)

    def _centred(self, factor: Array) -> PassResult:
        """From the R of the blocks, which follow a column of ones if the data is centred."""
        backend, remainder = self.data.table.backend, np.zeros(self.size)
        if self.data.center:
            remainder = backend.to_host(factor[0, 1:] / factor[0, 0])
            # A lone row leaves nothing but its mean.
            factor = factor[1:, 1:] if factor.shape[0] > 1 else factor[:, 1:] * 0.0
        return PassResult(factor, remainder, backend.to_host(backend.row_squares(factor.T)))


def live_columns(squares: Host) -> Host | None:
    if np.count_nonzero(squares) == len(squares):
        return None
    # One column always stays, so that no solver meets an empty matrix.
    return np.flatnonzero(squares) if squares.any() else np.zeros(1, np.intp)


class TallView(View):
    def __init__(self, matrix: TallMatrix, found: Survey, inherited: Digest | None = None) -> None:
        self.live = matrix.live
        super().__init__(matrix, found, matrix.size if self.live is None else len(self.live))
        self.remainder = found.remainder if matrix.data.center else None
        if inherited is not None and inherited.rounding:
            noise = self._of_live(self.columns.weighed(inherited.noise))
            self.inherited = Rounding(self.backend, inherited.rounding, noise)

    def rounding(self, relative: float, per_column: Host) -> Rounding:
        """Convert the errors of a Gram matrix of the unscaled blocks to this view's coordinates."""
        columns, drift = self.columns, self.remainder
        # The shift's distance from the mean is ignored if it adds under 1% to the rounding.
        harmless = 100 * relative * self.data.weight * len(per_column)
        if drift is not None and np.count_nonzero(drift * drift * harmless > per_column):
            drift = drift if columns.factor is None else drift * columns.factor
            drift = self._of_live(drift) * math.sqrt(relative * self.data.weight)
        else:
            drift = None
        per_column = self._of_live(columns.weighed(per_column))
        return Rounding(self.backend, relative, per_column, drift).plus(self.inherited)

    def input_noise(self, vectors: Array, goal: Goal) -> tuple[Host, float]:
        noise = self._of_live(self.columns.rounding_noise(goal.dtype))
        return along(self.backend, noise, vectors), dot(freedom(self.backend, vectors), noise)

    def squares_outside(self, vectors: Array) -> float:
        factor, remainder = self.columns.factor, self.survey.remainder
        offset = self.backend.asarray(remainder if factor is None else remainder * factor)
        job = self._job(passes.residual_squares(self._embed(vectors), offset))
        (total,) = self.data.table.fold(job._replace(centring=job.centring.times(factor)))
        return float(self.backend.to_host(total)[0])

    def axes(self, vectors: Array, count: int) -> Host:
        """`count` columns in feature space: the vectors, then constant columns' own directions."""
        found, width = vectors.shape[1], self.matrix.size
        if self.live is None:
            return np.array(self.backend.to_host(vectors), order="F")
        axes = np.zeros((width, count), order="F")
        axes[self.live, :found] = self.backend.to_host(vectors)
        if count > found:
            constant = np.setdiff1d(np.arange(width), [*self.live, *self.data.table.layout.masked])
            axes[constant[: count - found], np.arange(found, count)] = 1.0
        return axes

    def digest(self, matrix: Array, rounding: float, noise: Host | None = None) -> Digest:
        """From a factor of the unscaled blocks, or from their Gram matrix with its `noise`."""
        columns, unit, is_gram = self.columns, self.columns.weight_unit, noise is not None
        if unit != 1:
            matrix = matrix * (unit if is_gram else math.sqrt(unit))
        kept = self.backend.keep(matrix)
        noise = np.zeros(kept.shape[1]) if noise is None else noise * unit
        mean, low, weight = columns.mean, columns.mean_low, columns.totals.weight
        return Digest(weight, mean, low, columns.unit, kept, is_gram, noise, rounding)

    def digest_of(self, factor: Array, rounding: float) -> Digest:
        if self.columns.factor is not None:
            scaling = self._of_live(self.columns.factor)
            factor = factor / self.backend.asarray(np.where(scaling > 0, scaling, np.inf))
        return self.digest(self._embed(factor.T).T, rounding)

    def lift(self, basis: Array) -> Array:
        basis, factor = self._embed(basis), self.columns.factor
        return basis if factor is None else basis * self.backend.asarray(factor)[:, None]

    def restrict(self, image: Array) -> Array:
        backend, factor = self.backend, self.columns.factor
        if self.live is not None:
            image = backend.xp.take(image, backend.asarray(self.live), axis=0)
        return image if factor is None else image * backend.asarray(self._of_live(factor))[:, None]

    def restrict_both(self, square: Array) -> Array:
        """`restrict` on either side, in a new matrix if it changes anything."""
        backend, factor, square = self.backend, self.columns.factor, self.restrict(square)
        if self.live is not None:
            square = backend.xp.take(square, backend.asarray(self.live), axis=1)
        if factor is not None:
            square *= backend.asarray(self._of_live(factor))
        return square

    def _embed(self, basis: Array) -> Array:
        """With rows of zeros for the constant columns."""
        if self.live is None:
            return basis
        backend, rows = self.backend, np.full(self.matrix.size, self.size)
        rows[self.live] = np.arange(self.size)
        padded = backend.xp.concat([basis, backend.zeros((1, basis.shape[1]))])
        return backend.xp.take(padded, backend.asarray(rows), axis=0)

    def _of_live(self, per_column: Host) -> Host:
        return per_column if self.live is None else per_column[self.live]
