"""Bytes and booleans, whose Gram matrix about a whole-number shift is exact at a low price."""

from __future__ import annotations

from longaxis.backends.base import Block
from longaxis.dtypes import F32, F64, Parts
from longaxis.precisions.floats import FLOAT64
from longaxis.precisions.precision import Precision, Use


def _gram(block: Block, *, sums: bool) -> Parts:
    return block.exact_gram(sums=sums)


# Only the correction for the rest of the mean rounds, in float64.
_BYTES = Precision("whole numbers", F32, F64, FLOAT64.rounding, 0.25, _gram, whole_shift=True)


def offer(use: Use) -> Precision | None:
    # Weights, and the scaling that blocks of columns carry, would leave fractions.
    is_whole = use.table.stored.nbytes == 1 and not use.weighted and use.axis == 0
    return _BYTES if is_whole and use.form == "gram" and use.table.sums_float32("gram", 0) else None
