"""Products of 16-bit integers, which x86 does at twice the rate of float32.

Each run of 512 rows is scaled column by column, dithered and rounded. The errors are random, so
they fall with the root of the number of runs, unless a few rows hold most of a column.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from longaxis.backends.base import Backend
from longaxis.dtypes import EPS, F32, Host, Parts
from longaxis.precisions.precision import Precision, Use, Verdict
from longaxis.runners.job import add

_ONE_RUN, _RUN = 1e-4, 512
"""The rounding of one run of that many rows: 6.5 standard deviations of its dither, or more."""
_CONSTANT = 8 * EPS[F32]
"""For the squares of the errors, and for the float32 values that were rounded."""
_FEWEST_ROWS, _FEWEST_COLUMNS = 4096, 48
"""With fewer rows the estimate mostly fails, and with fewer columns packing takes the gain."""
_FAR = 10.0
"""Up to this √rows times its share of a column, a row's T² keeps its 1% under tilted axes."""


def offer(use: Use) -> Precision | None:
    table, (length, size) = use.table, use.table.shape[:: -1 if use.axis else 1]
    if use.form != "gram" or length < _FEWEST_ROWS or size < _FEWEST_COLUMNS:
        return None
    if not (table.has_integer_products and table.sums_float32("gram", use.axis)):
        return None
    rounding = _ONE_RUN * math.sqrt(_RUN / length) + _CONSTANT
    verdict = judge if use.axis else partial(judge, rows=length)
    return Precision("16-bit integers", F32, F32, rounding, 0.29, _gram, _merge, verdict)


def _gram(block: Any, *, sums: bool) -> Parts:
    square, column_sums, squares, peaks = block.integer_gram()
    return (square, column_sums, squares, peaks) if sums else (square, squares, peaks)


def _merge(backend: Backend, earlier: Any, later: Any) -> Parts:
    return *add(backend, earlier[:-1], later[:-1]), np.maximum(earlier[-1], later[-1])


def judge(precision: Precision, backend: Backend, parts: Any, rows: int = 0) -> Verdict:
    """An eigenvalue λ errs with a deviation that follows √(λ Σⱼ vⱼ² peakⱼ).

    A peak is the most that one run holds of a column's sum of squares. For any b, twice that root
    is at most b λ + Σⱼ vⱼ² peakⱼ / b, which has the form of every other rounding here.
    """
    squares: Host = parts[-2]
    peaks: Host = parts[-1]
    # Each column counts alike, whatever its units.
    shares = np.divide(peaks, squares, out=np.zeros_like(peaks), where=squares > 0)
    balance = math.sqrt(np.median(shares[squares > 0]) if squares.any() else 1.0)
    per_column = _ONE_RUN / balance * peaks + _CONSTANT * squares
    if rows:
        # A run that holds far more than its share may be one outlier, which magnifies any tilt.
        per_column *= np.maximum(1.0, math.sqrt(rows) * (shares - _RUN / rows) / _FAR)
    return Verdict(squares, _ONE_RUN * balance + _CONSTANT, per_column)
