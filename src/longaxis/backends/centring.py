"""What is done to each block before it is multiplied:

    Y = diag(roots) ((X · down − shift · down) · up)

The shift need only be near the mean. What it leaves is corrected on the small side.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from longaxis.backends.arithmetic import Arithmetic
from longaxis.dtypes import EXACT_INTEGERS, F32, F64, Array, DType, Host, Stored, stored_as

_LARGEST32 = float(np.finfo(F32).max)
_LOW_BITS = 2**11 - 1


class RowVector(Protocol):
    """A vector, or something that computes a span of one when it is asked for."""

    def __getitem__(self, span: slice, /) -> Host: ...


class Centring(NamedTuple):
    """Each part is a vector over columns (`roots`: over rows), or None if it does nothing."""

    shift: Host | None = None
    fine: Host | None = None
    """The rest of the shift, for values with more digits than a float64 holds."""
    down: Host | None = None
    """Powers of two for columns so large that even the subtraction could overflow."""
    up: Host | None = None
    roots: RowVector | None = None
    """The square roots of the row weights."""
    first: int = 0
    """For a part of a table, the place of its first row or column."""

    @property
    def is_plain(self) -> bool:
        return all(part is None for part in self[:5])

    def shifted_to(self, mean: Host, low: Host | float, stored: Stored) -> Centring:
        """With the shift nearest to mean + low that subtracts exactly from values near it."""
        if stored.fits_float32:
            mean = np.minimum(np.maximum(mean, -_LARGEST32), _LARGEST32).astype(F32).astype(F64)
        if not np.count_nonzero(mean):
            return Centring(None, None, *self[2:])
        fine = None
        if stored.beyond_float64 and "int" not in stored.name:
            fine = ((mean.astype(np.longdouble) + low) - mean).astype(F64)
        elif stored.beyond_float64 and (large := np.abs(mean) >= EXACT_INTEGERS).any():
            fine = np.round(low) * large
        return Centring(mean, fine, *self[2:])

    def remainder(self, mean: Host, low: Host) -> Host:
        """What the shift leaves of mean + low."""
        rest = mean if self.shift is None else mean - self.shift
        return rest + (low if self.fine is None else low - self.fine)

    def part(self, axis: int, span: slice) -> Centring:
        """For a span of rows (axis 0) or of columns (axis 1)."""
        if axis == 0:
            roots = None if self.roots is None else self.roots[span]
            return Centring(*self[:4], roots, self.first + span.start)
        shift, fine, down, up = (None if part is None else part[span] for part in self[:4])
        return Centring(shift, fine, down, up, self.roots, self.first + span.start)

    def times(self, factors: Host | None) -> Centring:
        """With each column multiplied by a factor too."""
        if factors is None:
            return self
        return self._replace(up=factors if self.up is None else self.up * factors)

    def apply(self, backend: Arithmetic, raw: Array, dtype: DType) -> tuple[Array, Array | None]:
        """Y as `dtype`, which may be `raw` itself, and the roots on the backend's device."""
        if self.fine is not None or self.down is not None:
            block = backend.astype(self._centre_with_care(backend, raw), dtype)
        elif self.shift is None:
            block = backend.astype(raw, dtype)
        else:
            exact = dtype if stored_as(raw.dtype).fits_float32 else F64
            block = backend.astype(raw, exact) - backend.asarray(self.shift, exact)
            block = backend.astype(block, dtype)
        if self.up is not None:
            block = block * backend.asarray(self.up, dtype)
        if self.roots is None:
            return block, None
        roots = backend.asarray(self.roots[:], dtype)
        return block * roots[:, None], roots

    def _centre_with_care(self, backend: Arithmetic, raw: Any) -> Array:
        """For values with more digits, or a wider range, than a float64 subtraction can take."""
        xp = backend.xp
        down = 1.0 if self.down is None else backend.asarray(self.down)
        low = None
        if self.fine is not None and stored_as(raw.dtype).name in ("int64", "uint64"):
            large = xp.abs(backend.astype(raw, F64)) >= EXACT_INTEGERS
            low = xp.where(large, raw & _LOW_BITS, xp.zeros_like(raw))
            raw = raw - low
        high = backend.astype(raw, F64)
        block = high * down - (0.0 if self.shift is None else backend.asarray(self.shift) * down)
        if self.fine is None:
            return block
        if low is None:
            low = raw - xp.astype(high, raw.dtype) if raw.dtype != xp.bool else xp.zeros_like(high)
        return block + (backend.astype(low, F64) - backend.asarray(self.fine)) * down
