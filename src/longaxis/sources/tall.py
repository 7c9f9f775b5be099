"""Data with more rows than columns. The first pass measures the columns as it goes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from longaxis.accuracy import GRAM_ROUNDING, Goal
from longaxis.dtypes import EPS, F32, F64, Array, DType, Host
from longaxis.sources import kernels
from longaxis.sources.centring import Centring
from longaxis.sources.source import Source
from longaxis.sources.survey import Reading, Survey

_BYTE_SHIFTS = {"uint8": 128.0, "int8": 0.0, "bool": 0.0}
"""With these shifts no entry exceeds 2⁷, so 1024 products add up exactly in float32."""


class Summary(NamedTuple):
    """All that a pass learnt of the unscaled data, in the units of its blocks."""

    matrix: Array
    is_gram: bool
    """A Gram matrix, or else a factor of one."""
    rounding: float
    """The relative error of its eigenvalues, beyond that of a stable SVD."""


class TallSource(Source):
    """Constant columns are removed: they are null directions that need no arithmetic."""

    axis = 0

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._demeans = survey.center
        self.summary: Summary | None = None
        self.multiplies_exactly = (
            self.table.stored.name in _BYTE_SHIFTS
            and survey.weights.roots is None
            and not (self.table.sparse or survey.needs_float64)
        )
        self._live: Host | None = None
        self._live_known = False

    def measure(self, dtype: DType, *, lenient: bool = False) -> None:
        survey = self.survey
        dtype = self._thin_precision(F64 if survey.scale is True else dtype)
        if not survey.has_measured(dtype):
            survey.run(self._read_moments, dtype)
            self._find_live()
        survey.recentre(lenient=lenient)

    def summarise(self, dtype: DType | None) -> Summary:
        """One pass: the Gram matrix in `dtype`, or with None the R of a QR."""
        survey = self.survey
        if survey.dtype is not None:
            survey.recentre()
        if dtype is None:
            matrix = survey.run(self._read_triangle, F64)
        elif self.multiplies_exactly:
            matrix = survey.run(self._read_bytes, F64)
        else:
            matrix = survey.run(self._read_gram, self._gram_precision(dtype))
        self.dtype = survey.dtype or F64
        rounding = 0.0 if dtype is None else GRAM_ROUNDING * EPS[self.dtype]
        self.summary = Summary(matrix, dtype is not None, rounding)
        self._find_live()
        return self.summary

    def gram(self, dtype: DType) -> Array:
        self.last_gram = self._restrict(self._restrict(self.summarise(dtype).matrix).T)
        return self.last_gram

    def triangle(self) -> Array:
        return self._restrict(self.summarise(None).matrix.T).T

    def supersede_gram(self, factor: Array | None, rounding: float = 0.0) -> None:
        self.summary = None
        if factor is not None:
            if self.columns.factor is not None:
                # Twice, since lifting multiplies by it once.
                factors = self.backend.asarray(self._of_live(self.columns.factor))
                factor = factor / factors / factors
            self.summary = Summary(self._lift(factor.T).T, False, rounding)

    def axes(self, vectors: Array, count: int, *, lenient: bool) -> Array:
        if self._live is None:
            return vectors
        # After the vectors come the constant columns' own directions.
        found = vectors.shape[1]
        axes = np.zeros((self.across, count))
        axes[self._live, :found] = self.backend.to_host(vectors)
        constant = np.setdiff1d(np.arange(self.across), self._live)[: count - found]
        axes[constant, found + np.arange(len(constant))] = 1.0
        return axes

    def noise_level(self, vectors: Array, goal: Goal) -> Host:
        return np.sqrt(self._along(self._of_live(self.columns.rounding_noise(goal.dtype)), vectors))

    def _read_moments(self, dtype: DType) -> Reading:
        sums, raw = self.table.fold(self._job(kernels.moments, dtype, min_length=64))
        return Reading(None, *self.survey.moments(*map(self.backend.to_host, (sums, raw))))

    def _read_gram(self, dtype: DType) -> Reading:
        return self._gram_reading(*self._gram_pass(dtype))

    def _gram_reading(self, square: Array, sums: Array | None = None) -> Reading:
        raw = self.backend.diagonal(square).copy()
        on_host = np.zeros(len(raw)) if sums is None else self.backend.to_host(sums)
        return Reading(self._demeaned(square, sums), *self.survey.moments(on_host, raw))

    def _read_bytes(self, dtype: DType) -> Reading:
        """An exact Gram matrix at float32's speed, then moved to a shift near the mean exactly."""
        survey, xp, rows = self.survey, self.backend.xp, self.length
        shift = np.full(self.across, _BYTE_SHIFTS[self.table.stored.name])
        survey.centring = Centring().shifted_to(shift, 0.0, self.table.stored)
        square, sums = self._gram_pass(F32, longest=1024)
        move = xp.round(sums / rows) if survey.center else self.backend.asarray(-shift)
        moved_sums = sums - rows * move
        square -= move[:, None] * sums + moved_sums[:, None] * move
        shift += self.backend.to_host(move)
        survey.centring = Centring().shifted_to(shift, 0.0, self.table.stored)
        return self._gram_reading(square, moved_sums if survey.center else None)

    def _read_triangle(self, dtype: DType) -> Reading:
        factor = self._whole_triangle()
        remainder = np.zeros(self.across)
        if self._demeans:
            remainder = self.backend.to_host(factor[0, 1:] / factor[0, 0])
            # A lone row leaves nothing but its mean.
            factor = factor[1:, 1:] if factor.shape[0] > 1 else 0.0 * factor[:, 1:]
        return Reading(factor, remainder, self.backend.to_host(self.backend.column_squares(factor)))

    def _find_live(self) -> None:
        if self._live_known:
            return
        self._live_known = True
        if np.count_nonzero(self.columns.squares) < self.across:
            # One column always stays, so that no solver meets an empty matrix.
            live = np.flatnonzero(self.columns.squares)
            self._live = live if live.size else np.zeros(1, np.intp)
            self.size = len(self._live)

    def _of_live(self, per_column: Host) -> Host:
        return per_column if self._live is None else per_column[self._live]

    def _lift(self, basis: Array) -> Array:
        backend, factor = self.backend, self.columns.factor
        if self._live is not None:
            rows = np.full(self.across, self.size)
            rows[self._live] = np.arange(self.size)
            padded = backend.xp.concat([basis, backend.zeros((1, basis.shape[1]))])
            basis = backend.take(padded, rows, axis=0)
        return basis if factor is None else basis * backend.asarray(factor)[:, None]

    def _restrict(self, image: Array) -> Array:
        backend, factor = self.backend, self.columns.factor
        if self._live is not None:
            image = backend.take(image, self._live, axis=0)
        return image if factor is None else image * backend.asarray(self._of_live(factor))[:, None]

    def _diagonal(self) -> Host:
        return self._of_live(self.columns.weighed(self.survey.raw_squares))

    def _drift(self, vectors: Array) -> Host | float:
        remainder, factor = self.survey.remainder, self.columns.factor
        remainder = self._of_live(remainder if factor is None else remainder * factor)
        along = self.backend.to_host(self.backend.asarray(remainder) @ vectors)
        return self.survey.weight * along * along
