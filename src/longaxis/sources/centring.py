"""What is done to each block before it is multiplied:

    Y = diag(roots) ((X · down − shift · down) · up)

The shift need only be near the mean. What it leaves is corrected on the small side.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from longaxis.backends.base import Backend, Scratch
from longaxis.dtypes import F32, F64, Array, DType, Host, Stored

_EXACT_INTEGERS = 2**52
_LARGEST32 = float(np.finfo(F32).max)
_LOW_BITS = 2**11 - 1


class Centring(NamedTuple):
    """Each part is a vector over columns (`roots`: over rows), or None if it does nothing."""

    shift: Array | None = None
    fine: Array | None = None
    """The rest of the shift, for values with more digits than a float64 holds."""
    down: Array | None = None
    """Powers of two for columns so large that even the subtraction could overflow."""
    up: Array | None = None
    roots: Array | None = None

    def shifted_to(self, mean: Host, low: Host | float, stored: Stored) -> Centring:
        """With the shift nearest to mean + low that subtracts exactly from values near it."""
        if stored.fits_float32:
            mean = np.minimum(np.maximum(mean, -_LARGEST32), _LARGEST32).astype(F32).astype(F64)
        if not np.count_nonzero(mean):
            return Centring(None, None, *self[2:])
        fine = None
        if stored.beyond_float64 and "int" not in stored.name:
            fine = ((mean.astype(np.longdouble) + low) - mean).astype(F64)
        elif stored.beyond_float64 and (large := np.abs(mean) >= _EXACT_INTEGERS).any():
            fine = np.round(low) * large
        return Centring(mean, fine, *self[2:])

    def remainder(self, mean: Host, low: Host) -> Host:
        """What the shift leaves of mean + low."""
        rest = mean if self.shift is None else mean - self.shift
        return rest + (low if self.fine is None else low - self.fine)

    def part(self, axis: int, span: slice) -> Centring:
        """For a span of rows (axis 0) or of columns (axis 1)."""
        if axis == 0:
            return self if self.roots is None else self._replace(roots=self.roots[span])
        shift, fine, down, up = (None if part is None else part[span] for part in self[:4])
        return Centring(shift, fine, down, up, self.roots)

    def bind(self, backend: Backend, stored: Stored, dtype: DType) -> Centring:
        """On the backend's device, in the precisions that `apply` needs."""
        exact = dtype if stored.fits_float32 and self.down is None else F64
        parts = zip(self, (exact, F64, F64, dtype, dtype), strict=True)
        return Centring(*[None if p is None else backend.asarray(p, t) for p, t in parts])

    def apply(self, backend: Backend, raw: Array, dtype: DType, scratch: Scratch) -> Array:
        if self.fine is None and self.down is None:
            own = self.up is not None or self.roots is not None
            block = backend.centre(raw, self.shift, dtype, scratch, own=own)
        else:
            block = backend.astype(self._centre_with_care(backend, raw), dtype)
        if self.up is not None:
            block *= self.up
        if self.roots is not None:
            block *= self.roots[:, None]
        return block

    def _centre_with_care(self, backend: Backend, raw: Array) -> Array:
        xp = backend.xp
        down = 1.0 if self.down is None else self.down
        low = None
        if self.fine is not None and xp.isdtype(raw.dtype, "integral") and _is_long(xp, raw):
            large = xp.abs(backend.astype(raw, F64)) >= _EXACT_INTEGERS
            low = xp.where(large, raw & _LOW_BITS, xp.zeros_like(raw))
            raw = raw - low
        high = backend.astype(raw, F64)
        block = high * down - (0.0 if self.shift is None else self.shift * down)
        if self.fine is None:
            return block
        if low is None:
            low = raw - xp.astype(high, raw.dtype) if raw.dtype != xp.bool else xp.zeros_like(high)
        return block + (backend.astype(low, F64) - self.fine) * down


def _is_long(xp: Array, integers: Array) -> bool:
    return bool(xp.iinfo(integers.dtype).bits == 64)
