"""Arithmetic on many small matrices at once. The first axis of every array counts the matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.arithmetic import Arithmetic
from longaxis.backends.libraries import is_linalg_error
from longaxis.dtypes import F64, Array, Host

_SHORT_SUM = 8
_NARROW = 32
"""With up to so many columns, NumPy spends longer starting a loop along a row than running it."""
LARGEST_BATCH = 2**14
"""For one call. PyTorch on CUDA is reported to fail past 32,000 matrices, and the size of
cuSOLVER's workspace overflows past 2 million."""
_WORKSPACE = 1040
"""The entries that cuSOLVER takes for each matrix of a batch, however small it is."""


def workspace(backend: Arithmetic) -> int:
    """The float64 entries that a batched factorisation needs for each matrix."""
    return 0 if backend.on_host else _WORKSPACE


def leading_pairs(backend: Arithmetic, matrices: Host, count: int) -> tuple[Host, Host]:
    """Each host matrix's eigenvalues in falling order, and its first `count` vectors as rows."""
    spectra = (backend.spectrum(matrix, count) for matrix in matrices)
    pairs = ((each.values, each.leading(count)[:, :count].T) for each in spectra)
    values, vectors = zip(*pairs, strict=True)
    return np.stack(values), np.stack(vectors)


class Spectra(NamedTuple):
    """Of each Gram matrix. Where a diagonal is not finite, the rest means nothing."""

    mean: Array
    diagonal: Array
    values: Array
    """All the eigenvalues, in falling order."""
    vectors: Array
    """At least the leading eigenvectors that were asked for, as rows."""


class Stack:
    """Matrices of one shape, as they are stored. A backend may override `spectra` to fuse it."""

    def __init__(self, backend: Arithmetic, array: Any) -> None:
        self.backend, self.array = backend, array

    def of(self, matrices: Array) -> Stack:
        """A stack of the same kind, for other matrices."""
        return type(self)(self.backend, matrices)

    def chosen(self, places: Host) -> Stack:
        backend = self.backend
        return type(self)(backend, backend.xp.take(self.array, backend.asarray(places), axis=0))

    def centred(self, center: bool) -> tuple[Array, Any]:
        """The means, and the float64 matrices without them."""
        rows: Any = self.backend.astype(self.array, F64)
        if not center:
            return self.backend.zeros((rows.shape[0], rows.shape[2])), rows
        # The second round takes out what the first mean's own rounding has left.
        mean = self.sums(rows) / rows.shape[1]
        rows = rows - mean
        rest = self.sums(rows) / rows.shape[1]
        rows -= rest
        return (mean + rest)[:, 0, :], rows

    def centred_by(self, weights: Any, center: bool) -> tuple[Array, Any]:
        """The same for weights of shape (matrices, rows, 1). Rows of weight 0 may hold anything."""
        backend, xp = self.backend, self.backend.xp
        rows = xp.where(weights > 0, self.side_by_side(self.array), 0.0)
        if not center:
            return backend.zeros((rows.shape[0], rows.shape[2])), rows
        shares, mean = weights / self.sums(weights), backend.zeros((1, 1, 1))
        # The shares need not add up to 1, so it takes two rounds to find a constant exactly.
        for _ in range(2):
            mean = mean + self.sums((rows - mean) * shares)
        rows -= mean
        rest = self.sums(rows * shares)
        rows -= rest
        return (mean + rest)[:, 0, :], rows

    def side_by_side(self, matrices: Any) -> Any:
        """In float64, and laid out so that arithmetic on narrow matrices runs along them all."""
        if self.backend.xp is np and self.array.shape[2] <= _NARROW:
            return np.ascontiguousarray(matrices.transpose(1, 2, 0), F64).transpose(2, 0, 1)
        return self.backend.astype(matrices, F64)

    def sums(self, rows: Any) -> Any:
        """By halves, since one running sum of repeated values rounds the same way each time."""
        while (length := rows.shape[1]) > _SHORT_SUM:
            half = length // 2
            sums = rows[:, :half, :] + rows[:, half : 2 * half, :]
            if length % 2:
                sums[:, :1, :] += rows[:, length - 1 :, :]
            rows = sums
        return self.backend.xp.sum(rows, axis=1, keepdims=True)

    def spectra(self, center: bool, count: int) -> Spectra:
        backend, xp, (mean, rows) = self.backend, self.backend.xp, self.centred(center)
        grams = None
        for start in range(0, rows.shape[1], backend.slab_rows):
            slab = rows[:, start : min(start + backend.slab_rows, rows.shape[1]), :]
            square = xp.matmul(xp.matrix_transpose(slab), slab)
            grams = square if grams is None else grams + square
        diagonal = xp.linalg.diagonal(grams)
        grams = self.zeroed(grams, xp.isfinite(xp.sum(diagonal, axis=1)))
        return Spectra(mean, diagonal, *self._eigen(grams, count))

    def product(self, a: Any, b: Any) -> Any:
        return self.backend.xp.matmul(a, b)

    def triangles(self, matrices: Any) -> Array:
        """The R of each tall matrix."""
        with self.backend.checking():
            return self.backend.triangles(matrices)

    def svd(self, matrices: Any) -> tuple[Any, Any]:
        """The singular values, and the right vectors as rows. NaN where the iteration failed."""
        svd = partial(self.backend.xp.linalg.svd, full_matrices=False)
        values, axes = self._factorised(lambda batch: svd(batch)[1:], matrices)
        return values, axes

    def solve(self, sides: Any, *, is_definite: bool, logs: bool) -> tuple[Array, ...]:
        """For symmetric matrices and a vector for each. With `logs`, each log |det| follows."""
        linalg = self.backend.xp.linalg
        solutions = linalg.solve(self.array, sides[:, :, None])[:, :, 0]
        return (solutions, linalg.slogdet(self.array)[1]) if logs else (solutions,)

    def zeroed(self, matrices: Any, is_finite: Array) -> Any:
        """One matrix that is not finite would fail the factorisation of them all."""
        xp = self.backend.xp
        if bool(xp.all(is_finite)):
            return matrices
        return xp.where(is_finite[:, None, None], matrices, xp.zeros_like(matrices))

    def _eigen(self, grams: Any, count: int) -> tuple[Array, Array]:
        xp = self.backend.xp
        values, vectors = self._factorised(xp.linalg.eigh, grams)
        return xp.flip(values, axis=1), xp.flip(xp.matrix_transpose(vectors), axis=1)

    def _factorised(self, routine: Callable[[Any], Any], matrices: Any) -> list[Any]:
        """In batches. One that fails is halved, until the matrix to blame alone gets NaN."""
        xp, total = self.backend.xp, matrices.shape[0]
        step = total if self.backend.on_host else LARGEST_BATCH
        if total <= step:
            try:
                with self.backend.checking():
                    return list(routine(matrices))
            except Exception as error:
                if not is_linalg_error(error):
                    raise
            if total == 1:
                return [part * math.nan for part in routine(xp.zeros_like(matrices))]
            step = -(-total // 2)
        batches = (matrices[i : min(i + step, total), ...] for i in range(0, total, step))
        found = [self._factorised(routine, batch) for batch in batches]
        return [xp.concat(parts) for parts in zip(*found, strict=True)]
