"""The rows of D in folds, each reduced to a few short rows with the same sums and products.

A fold's rows Y, with the roots r of their weights, become an A with AᵀA = [r Y]ᵀ[r Y]. Any mean and
covariance of some folds follow from their A, and so do the distances of another fold from those.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from longaxis.accuracy import Goal, eigh_rounding
from longaxis.backends.base import Backend, Block
from longaxis.backends.centring import Centring
from longaxis.backends.factorisations import graded_factor
from longaxis.backends.host import host_backend
from longaxis.backends.libraries import to_host
from longaxis.dtypes import Array, Host, Parts
from longaxis.matrix import passes
from longaxis.matrix.columns import Columns
from longaxis.matrix.digest import Digest
from longaxis.matrix.matrix import Matrix
from longaxis.matrix.survey import Data, PassResult
from longaxis.matrix.tall import TallMatrix
from longaxis.precisions.floats import FLOAT64
from longaxis.precisions.precision import Precision
from longaxis.runners.job import Pass, add

RESOLVED = 1e-9
"""Down to this share of the largest, the eigenvalues of a float64 Gram matrix keep four digits."""


class Folds(NamedTuple):
    """On the host, in the units that solvers see."""

    reduced: list[Host]
    """The A of each fold."""
    noise: Host
    """The sum of squares that rounding alone would give each column of Y."""
    columns: Columns
    passes: int
    digest: Digest | None = None
    """Of all the rows, if they are tall."""


class FoldedMatrix(TallMatrix):
    """Tall data. One pass reduces all the folds."""

    def __init__(self, data: Data, labels: Host) -> None:
        super().__init__(data)
        self._labels, self._count = labels, int(labels.max()) + 1

    def folds(self, goal: Goal, *, by_qr: bool) -> Folds:
        """From Gram matrices, or else from the slower and more accurate QR."""
        (parts, whole), view, count = self._survey(partial(self._read_folds, by_qr=by_qr), FLOAT64)
        columns, backend = view.columns, view.backend
        noise = columns.rounding_noise(goal.dtype)
        if by_qr:
            digest = view.digest(whole, 0.0)
        else:
            rounding = FLOAT64.rounding * view.survey.raw_squares(self.data)
            digest = view.digest(whole, FLOAT64.rounding, rounding)
            parts = [graded_factor(host_backend(), part)[0] for part in parts]
            noise = noise + columns.weighed(rounding)
        reduced = [
            np.column_stack([part[:, 0], to_host(view.restrict(backend.asarray(part[:, 1:].T))).T])
            for part in parts
        ]
        noise = noise if view.live is None else noise[view.live]
        return Folds(reduced, noise, columns, count, digest)

    def _read_folds(self, centring: Centring, precision: Precision, *, by_qr: bool) -> PassResult:
        data, size = self.data, self.size
        job = Pass(
            partial(_reduce_folds, count=self._count, by_qr=by_qr),
            form="dense",
            vectors=self._count * size,
            min_length=self._count * passes.gram_length(size),
            merge=_stack_each if by_qr else add,
            fan_in=2 if by_qr else 64,
            beside=self._labels[:, None],
            label="folds",
        )
        on_device = self._fold(job, centring, precision)
        parts, backend = [to_host(part) for part in on_device], data.table.backend
        if by_qr:
            stacked = backend.xp.concat(list(on_device))
            whole = self._centred(backend.triangle(stacked if data.center else stacked[:, 1:]))
            return whole._replace(result=(parts, whole.result))
        total = sum(parts[1:], parts[0])
        sums, square = total[0, 1:], total[1:, 1:]
        centred = square - np.outer(sums / data.weight, sums) if data.center else square
        return PassResult.of(data, (parts, backend.asarray(centred)), sums, square.diagonal())


def wide_folds(matrix: Matrix, labels: Host, goal: Goal) -> Folds:
    """For wide data. Each row is shortened to its coordinates in the rows' span, from DDᵀ."""
    data, backend = matrix.data, matrix.data.table.backend
    gram = matrix.gram(FLOAT64)
    assert gram.square is not None
    view, count, (squares, vectors) = gram.view, gram.passes, backend.eigh(gram.square)
    rank = data.weights.totals.weighted_rows - data.center
    level = view.input_noise(vectors[:, :1], goal)[0][0]
    if squares[rank - 1] > RESOLVED * squares[0]:
        rows = vectors[:, :rank] * backend.asarray(np.sqrt(squares[:rank]))
        level += eigh_rounding(view.size) * squares[0]
    else:
        view, more, triangle, _ = view.matrix.factor()
        rows, count = triangle.T, count + more
    roots = data.weights.root_of_each_row()
    whole = np.column_stack([roots, to_host(view.lift(rows))])
    reduced = [whole[labels == fold] for fold in range(labels.max() + 1)]
    return Folds(reduced, np.full(rows.shape[1], level), view.columns, count)


def _reduce_folds(block: Block, labels: Array, *, count: int, by_qr: bool) -> Parts:
    backend, xp, rows = block.backend, block.backend.xp, block.dense()
    whole, known = xp.concat([block.row_roots()[:, None], rows], axis=1), to_host(labels)[:, 0]

    def reduce(chosen: Host) -> Array:
        if len(chosen):
            part = xp.take(whole, backend.asarray(chosen), axis=0)
        else:
            part = backend.zeros((1, whole.shape[1]))
        return backend.triangle(part) if by_qr else backend.cross(part, part)

    return tuple(reduce(np.flatnonzero(known == fold)) for fold in range(count))


def _stack_each(backend: Backend, earlier: Parts, later: Parts) -> Parts:
    pairs = zip(earlier, later, strict=True)
    return tuple(backend.triangle(backend.xp.concat(list(pair))) for pair in pairs)
