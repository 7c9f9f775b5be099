"""Products in float64 without slabs, so that a card's BLAS takes a whole block in one call.

The rounding grows in proportion to the length of the sums, and stays far below float32's.
"""

from __future__ import annotations

from longaxis.backends.base import Block
from longaxis.dtypes import F64, Parts
from longaxis.precisions.floats import FLOAT64
from longaxis.precisions.precision import Precision, Use

_LONGEST = 2**18
_FEWEST_SLABS = 8
"""With fewer, the saving is not worth the risk of a second pass."""


def offer(use: Use) -> Precision | None:
    backend = use.table.backend
    slabs = min(use.table.shape[use.axis], _LONGEST) / backend.slab_rows
    if use.form != "gram" or backend.long_sum_price is None or slabs <= _FEWEST_SLABS:
        return None
    rounding = FLOAT64.rounding * slabs
    return Precision("float64 with long sums", F64, F64, rounding, backend.long_sum_price, _gram)


def _gram(block: Block, *, sums: bool) -> Parts:
    return block.long_gram(_LONGEST, sums=sums)
