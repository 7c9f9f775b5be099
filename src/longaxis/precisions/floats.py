"""Products in float32 or float64, in running sums of a few hundred terms with float64 totals."""

from __future__ import annotations

from longaxis.accuracy import GRAM_ROUNDING
from longaxis.dtypes import EPS, F32, F64
from longaxis.precisions.precision import Precision, Use

FLOAT32 = Precision("float32", F32, F32, GRAM_ROUNDING * EPS[F32], price=0.5)
FLOAT64 = Precision("float64", F64, F64, GRAM_ROUNDING * EPS[F64], price=1.0)


def float32(use: Use) -> Precision | None:
    return FLOAT32 if use.table.sums_float32(use.form, use.axis) else None


def float64(use: Use) -> Precision:
    return FLOAT64
