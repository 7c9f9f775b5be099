"""Products in float32 or float64, in running sums of a few hundred terms with float64 totals."""

from __future__ import annotations

import numpy as np

from longaxis.accuracy import GRAM_ROUNDING
from longaxis.backends.base import Backend
from longaxis.dtypes import EPS, F32, F64, Parts
from longaxis.precisions.precision import PassErrors, Precision, Use, plain_errors

_PARALLEL = 1 - 1e-4
_COVERED = 4
"""GRAM_ROUNDING has room for this many copies of a column."""
_SAMPLE = 64


def _with_copies(precision: Precision, backend: Backend, parts: Parts) -> PassErrors:
    """Copies of a column all round the same way, so their errors add up in full.

    In float64, the eigensolver's own error already covers that.
    """
    squares, relative, per_column, _ = errors = plain_errors(precision, backend, parts)
    if len(squares) <= _COVERED:
        return errors
    step, norms = -(-len(squares) // _SAMPLE), np.sqrt(squares)
    products = np.abs(backend.to_host(parts[0][::step, :]))
    copies = np.count_nonzero(products > _PARALLEL * norms[::step, None] * norms, axis=0)
    return PassErrors(squares, relative, per_column * np.maximum(1, (copies - 1) * step / _COVERED))


FLOAT32 = Precision(
    "float32", F32, F32, GRAM_ROUNDING * EPS[F32], price=0.5, find_errors=_with_copies
)
FLOAT64 = Precision("float64", F64, F64, GRAM_ROUNDING * EPS[F64], price=1.0)


def float32(use: Use) -> Precision | None:
    return FLOAT32 if use.table.sums_float32(use.form, use.axis) else None


def float64(use: Use) -> Precision:
    return FLOAT64
