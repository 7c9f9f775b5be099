"""A stream's digest as a matrix: its factor stands in for the rows, which are gone."""

from __future__ import annotations

from typing import Any

import numpy as np

from longaxis.backends.centring import Centring
from longaxis.dtypes import F64, Host, stored_as
from longaxis.matrix.columns import Columns
from longaxis.matrix.digest import Digest
from longaxis.matrix.matrix import Matrix
from longaxis.matrix.survey import Data, ReadMode, Survey
from longaxis.matrix.tall import Reader, TallMatrix, TallView, live_columns
from longaxis.matrix.weights import Weights
from longaxis.matrix.wide import WideMatrix
from longaxis.precisions.floats import FLOAT64
from longaxis.precisions.precision import Precision
from longaxis.runners.job import Form
from longaxis.runners.runner import Runner
from longaxis.tables.dense import DenseTable
from longaxis.tables.layout import Layout


def digested(digest: Digest, columns: Columns, layout: Layout, runner: Runner) -> Matrix:
    missing = max(0, layout.width - len(digest.matrix))
    # A digest's rounding is known by column, which only a tall matrix can use, so it gets padded.
    is_wide = missing and not digest.rounding
    factor = digest.matrix if is_wide else np.pad(digest.matrix, ((0, missing), (0, 0)))
    table = _FactorTable(factor, runner, stored_as(F64))
    table.layout = layout
    data = Data(table, Weights(columns.totals), center=False, scale=False)
    known = Survey(ReadMode(Centring()), np.zeros(layout.width), columns, FLOAT64)
    return WideMatrix(data, known) if is_wide else _TallDigest(data, known, digest)


class _FactorTable(DenseTable):
    def sums_float32(self, form: Form, axis: int) -> bool:
        # It is too small for float32 to save anything.
        return False


class _TallDigest(TallMatrix):
    """The columns were measured as the rows came in, so no pass learns anything of them."""

    def __init__(self, data: Data, known: Survey, digest: Digest) -> None:
        super().__init__(data, known, live_columns(known.columns.squares))
        self._known, self._digest = known, digest

    def _survey(self, read: Reader, precision: Precision) -> tuple[Any, TallView, int]:
        return read(Centring(), FLOAT64).result, self._view(self._known, self.live), 1

    def _view(self, found: Survey, live: Host | None) -> TallView:
        return TallView(self, self._known, self._digest)
