"""YᵀY from integer products: dithered 16-bit ones for any data, and exact ones for bytes."""

from __future__ import annotations

import numpy as np

from longaxis.backends.compiled.buffers import round_up
from longaxis.backends.compiled.gram import PAIRS, QUADS, RUN, GramSums, accumulate, gram
from longaxis.backends.compiled.library import HAS_VNNI, TARGET, run
from longaxis.backends.compiled.records import ROUNDED_RUN, STAGED, Array, Quantiser, Source
from longaxis.backends.compiled.source import Rows, as_source, as_vector

# Whether the target multiplies pairs of 16-bit integers in one instruction.
INTEGERS_ARE_FASTER = TARGET.is_x86
# What a lane holds in a product of bytes, and the rows of one run.
_BYTE_LANES = (QUADS, 4 * RUN) if HAS_VNNI else (PAIRS, ROUNDED_RUN)


def _rounding(source: Source, height: int, is_exact: bool, first_row: int = 0) -> Quantiser:
    padded = round_up(source.width, STAGED)
    keys = np.zeros(height, np.int32), np.zeros(padded, np.int32)
    return Quantiser(is_exact, int(first_row), *keys, np.full(padded, 1, np.float32))


def integer_gram(rows: Rows, sum_weights: Array | None = None, first_row: int = 0) -> GramSums:
    """ỸᵀỸ for Y rounded to 16 bits without bias, and the moments of Y itself.

    The dither depends on the column, and on the row's number counted from `first_row`.
    """
    source = as_source(rows)
    rounding = _rounding(source, ROUNDED_RUN, False, first_row)
    return accumulate(source, PAIRS, sum_weights, rounding)


def byte_gram(rows: Rows) -> tuple[Array, Array]:
    """The exact YᵀY and column sums, for bytes or booleans less a whole-number column shift."""
    raw, shift, *others = rows
    if raw.itemsize != 1 or any(vector is not None for vector in others):
        raise ValueError("Only bytes with a column shift have an exact Gram matrix.")
    height, width = raw.shape
    middle = np.full(width, 128.0 if raw.dtype.kind == "u" else 0.0)
    signed = Rows(raw, middle)
    if INTEGERS_ARE_FASTER:
        source, (lane, height_of_run) = as_source(signed), _BYTE_LANES
        square, sums, *_ = accumulate(source, lane, None, _rounding(source, height_of_run, True))
    else:
        # Exact too: a run of products of signed bytes stays below 2²⁴.
        square, sums = gram(signed, np.float32)
    move = middle if shift is None else middle - as_vector(shift, width, middle)
    run("move_origin", (), square, sums, move, height)
    return square, sums + height * move
