"""Products of 16-bit integers, which x86 and a card's tensor cores do faster than float32.

Rows are scaled column by column, dithered (given a little random noise) and rounded: on the CPU in
runs of 512 rows, and on a card by blocks. Dither makes the errors random, so they fall with the
root of the number of rows, unless a few rows hold most of a column's sum of squares.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from longaxis.backends.base import Backend, Block
from longaxis.dtypes import EPS, F32, Parts
from longaxis.precisions.precision import PassErrors, Precision, Use
from longaxis.runners.job import add

_ONE_RUN, _RUN = 1e-4, 512
"""The rounding of one run of that many rows: 6.5 standard deviations of its dither, or more."""
_CONSTANT = 8 * EPS[F32]
"""For the squares of the errors, and for the float32 values that were rounded."""
_FEWEST_ROWS = 4096
"""With fewer, the estimate mostly fails."""
_FAR = 10.0
"""A row's T² stays within 1% if its share of a column's squares is at most this over √rows."""


def offer(use: Use) -> Precision | None:
    table, (length, size) = use.table, use.table.shape[:: -1 if use.axis else 1]
    price, fewest_columns, scales_runs = table.backend.integers
    if use.form != "gram" or length < _FEWEST_ROWS or size < fewest_columns:
        return None
    if not (table.has_integer_products and table.sums_float32("gram", use.axis)):
        return None
    rounding = _ONE_RUN * math.sqrt(_RUN / length) + _CONSTANT
    errors = partial(
        find_errors, rows=0 if use.axis else length, at_peak=0 if scales_runs else length
    )
    return Precision("16-bit integers", F32, F32, rounding, price, _gram, _merge, errors)


def _gram(block: Block, *, sums: bool) -> Parts:
    square, column_sums, squares, peaks = block.integer_gram()
    return (square, column_sums, squares, peaks) if sums else (square, squares, peaks)


def _merge(backend: Backend, earlier: Parts, later: Parts) -> Parts:
    return *add(backend, earlier[:-1], later[:-1]), backend.xp.maximum(earlier[-1], later[-1])


def find_errors(
    precision: Precision, backend: Backend, parts: Parts, rows: int = 0, at_peak: int = 0
) -> PassErrors:
    """An eigenvalue λ errs with a deviation that follows √(λ Σⱼ vⱼ² peakⱼ).

    A peak is (32767 · unit)², for the coarsest unit to which a column was rounded. On the CPU, that
    is the most that one run holds of its sum of squares. For any b, twice that root is at most
    b λ + Σⱼ vⱼ² peakⱼ / b, which has the form of every other rounding here.

    `at_peak` counts the rows that may have that unit, whatever their own size.
    """
    squares, peaks = backend.gather(*parts[-2:])
    # Each column counts alike, whatever its units.
    shares = np.divide(peaks, squares, out=np.zeros_like(peaks), where=squares > 0)
    balance = math.sqrt(np.median(shares[squares > 0]) if squares.any() else 1.0)
    per_column = _ONE_RUN / balance * peaks + _CONSTANT * squares
    # Dither adds up to a quarter of a squared unit to each square.
    per_column += at_peak / (4 * 32767**2) * peaks
    if rows:
        # A run that holds far more than its share may be one outlier, which magnifies any tilt.
        per_column *= np.maximum(
            1.0, math.sqrt(rows) * (np.minimum(shares, 1) - _RUN / rows) / _FAR
        )
    return PassErrors(squares, _ONE_RUN * balance + _CONSTANT, per_column, is_dither=True)
