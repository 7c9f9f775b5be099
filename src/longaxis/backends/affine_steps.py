"""A model's affine map as plain arrays, which any array library can apply by itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from longaxis.dtypes import DType, Host


class AffineSteps(NamedTuple):
    """The map ((x − shift) − low) · matrix + bias. The product is taken in the matrix's type."""

    matrix: Host
    dtype: DType
    """The type of the results."""
    shift: Host | None = None
    """The mean, rounded to float64."""
    low: Host | None = None
    """What that rounding left out of the mean."""
    bias: Host | None = None

    def shifts(self, operand: DType) -> list[Host]:
        """The mean as two vectors of this type, to be subtracted one after the other.

        A single vector would round a mean that lies far from 0, and so move every score.
        """
        if self.shift is None or self.low is None:
            return []
        high = self.shift.astype(operand)
        return [high, ((self.shift - high) + self.low).astype(operand)]


type MakeAffineSteps = Callable[[DType, int], AffineSteps]
"""Makes the steps for an input, given the type of results that suits it and its width."""
