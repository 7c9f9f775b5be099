"""YᵀY from integer products: dithered 16-bit ones for any data, and exact 8-bit ones for bytes."""

import numpy as np

from longaxis.backends.compiled import packing, simd, tiles
from longaxis.backends.compiled.gram import RUN, STAGED, Gram, accumulate, gram
from longaxis.backends.compiled.jit import lean_kernel
from longaxis.backends.compiled.packing import Array, Rows, Source
from longaxis.backends.compiled.rounding import ROUNDED_RUN, Rounding

# Whether the target multiplies pairs of 16-bit integers in one instruction.
INTEGERS_ARE_FASTER = "avx2" in simd.FEATURES


def _rounding(source: Source, run: int, is_exact: bool, first_row: int = 0) -> Rounding:
    padded = packing.round_up(source.width, STAGED)
    keys = np.zeros(run, np.int32), np.zeros(padded, np.int32)
    return Rounding(is_exact, int(first_row), *keys, np.full(padded, 1, np.float32))


def integer_gram(rows: Rows, sum_weights: Array | None = None, first_row: int = 0) -> Gram:
    """ỸᵀỸ for Y rounded to 16 bits without bias, and the moments of Y itself.

    The dither depends on the column, and on the row's number counted from `first_row`.
    """
    source = packing.as_source(rows)
    rounding = _rounding(source, ROUNDED_RUN, False, first_row)
    return accumulate(source, tiles.PAIRS, sum_weights, rounding)


def byte_gram(rows: Rows) -> tuple[Array, Array]:
    """The exact YᵀY and column sums, for bytes or booleans less a whole-number column shift."""
    raw, shift, *others = rows
    if raw.itemsize != 1 or any(vector is not None for vector in others):
        raise ValueError("Only bytes with a column shift have an exact Gram matrix.")
    height, width = raw.shape
    middle = np.full(width, 128.0 if raw.dtype.kind == "u" else 0.0)
    signed = Rows(raw, middle)
    if tiles.HAS_VNNI:
        source = packing.as_source(signed)
        square, sums, *_ = accumulate(source, tiles.QUADS, None, _rounding(source, 4 * RUN, True))
    else:
        # Exact too: a run of products of signed bytes stays below 2²⁴.
        square, sums = gram(signed, np.float32)
    move = middle if shift is None else middle - packing.as_vector(shift, width, middle)
    _move_origin(square, sums, move, height)
    return square, sums + height * move


@lean_kernel
def _move_origin(square: Array, sums: Array, move: Array, height: int) -> None:
    """Whole numbers throughout, so nothing is rounded below 2⁵³."""
    for i in range(sums.size):
        own_move, moved_sum = move[i], sums[i] + height * move[i]
        for j in range(sums.size):
            square[i, j] += moved_sum * move[j] + own_move * sums[j]
