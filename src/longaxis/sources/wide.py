"""Data with no more rows than columns. Solvers see Dᵀ, in blocks of columns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from longaxis.accuracy import Goal
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, DType, Host
from longaxis.sources import kernels
from longaxis.sources.source import Source
from longaxis.sources.survey import Reading, Survey
from longaxis.sources.table import Pass


class WideSource(Source):
    """Centring makes the roots of the weights a null vector of Dᵀ.

    A reflection takes that vector to the first coordinate, which is dropped. This removes the
    null direction, and with it whatever the shift leaves of the mean.
    """

    axis = 1

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._mirror: Array | None = None
        self._row_squares: Host | None = None
        # A lone row is its own mean, and leaves no dimension to drop.
        if survey.center and self.across > 1:
            roots = np.ones(self.across) if survey.weights.roots is None else survey.weights.roots
            mirror = roots / np.linalg.norm(roots)
            mirror[0] += 1.0
            self._mirror = self.backend.asarray(mirror / math.sqrt(mirror[0]))
            self.size -= 1

    def measure(self, dtype: DType, *, lenient: bool = False) -> None:
        survey = self.survey
        dtype = self._thin_precision(F64 if survey.scale is True else dtype)
        if not survey.has_measured(dtype):
            # Later passes get a better shift, so only the variances depend on this one.
            survey.run(self._read_moments, dtype, 8.0 if survey.scale is True else 256.0)
        survey.recentre(lenient=lenient)
        self._row_squares = None

    def gram(self, dtype: DType) -> Array:
        self.measure(dtype)
        self.dtype = self._gram_precision(dtype)
        (square,) = self._gram_pass(self.dtype)
        self._row_squares = self.backend.diagonal(square).copy()
        self.last_gram = self._restrict(self._restrict(square).T)
        return self.last_gram

    def triangle(self) -> Array:
        self.measure(F64)
        return self._restrict(self._whole_triangle().T).T

    def axes(self, vectors: Array, count: int, *, lenient: bool) -> Array:
        """Dᵀu, in one more pass."""
        backend, found = self.backend, vectors.shape[1]
        self.survey.recentre(lenient=lenient)
        basis = self._lift(vectors)
        if count > found:
            basis = backend.xp.concat([basis, backend.zeros((self.across, count - found))], axis=1)
        job = self._job(kernels.affine, self.dtype, operands=(basis,), width=count, min_length=256)
        return backend.asarray(self.table.map(job, self.dtype))

    def noise_level(self, vectors: Array, goal: Goal) -> Host:
        # The axes add a term of their own, once they are known.
        level = math.sqrt(self.columns.rounding_noise(goal.dtype).sum() / self.across)
        return np.full(vectors.shape[1], level)

    def _read_moments(self, dtype: DType) -> Reading:
        job = self.survey.next_pass(kernels.moments_by_column, dtype, axis=1, width=2)
        moments = to_host(self.table.map(job, F64))
        return Reading(None, *self.survey.moments(moments[:, 0], moments[:, 1]))

    def _job(self, kernel: Any, dtype: DType, **details: Any) -> Pass:
        job = super()._job(kernel, dtype, transposed=True, **details)
        factor, up = self.columns.factor, job.centring.up
        if factor is None:
            return job
        return job._replace(
            centring=job.centring._replace(up=factor if up is None else up * factor)
        )

    def _reflect(self, matrix: Array) -> Array:
        assert self._mirror is not None
        return matrix - self._mirror[:, None] * (self._mirror @ matrix)

    def _lift(self, basis: Array) -> Array:
        if self._mirror is None:
            return basis
        return self._reflect(
            self.backend.xp.concat([self.backend.zeros((1, basis.shape[1])), basis])
        )

    def _restrict(self, image: Array) -> Array:
        return image if self._mirror is None else self._reflect(image)[1:, :]

    def _coordinates(self, vectors: Array) -> Array:
        return self._lift(vectors)

    def _diagonal(self) -> Host:
        if self._row_squares is None:
            (squares,) = self.table.fold(self._job(kernels.squares, self.dtype, min_length=256))
            self._row_squares = self.backend.to_host(squares)
        return self._row_squares
