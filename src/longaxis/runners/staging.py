"""Streaming host data to a CUDA card, with copies that overlap the arithmetic.

A card can copy in the background only from pinned memory, which the system promises not to move.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from longaxis.backends.cpu import NUMPY
from longaxis.backends.cuda import CudaBackend
from longaxis.backends.libraries import lies_on, to_host
from longaxis.dtypes import Array, DType, Host
from longaxis.errors import DeviceError
from longaxis.runners.runner import Resources, Uploader
from longaxis.runners.threads import ThreadRunner, allowed_threads

_KEPT_SHARE = 3
"""Data stays on the card if it takes at most a third of the budget, since a pass may take half."""
_WORTH_A_CORE = 2**20
"""A copy gets one more thread for each so many bytes, since waking a thread takes time too."""


class _Event(Protocol):
    """A CUDA event: a mark in a stream's queue, for which the host or another stream can wait."""

    def record(self, stream: _Stream) -> None: ...
    def synchronize(self) -> None: ...


class _Stream(Protocol):
    """A CUDA stream: a queue of work that the card does in order."""

    def wait_event(self, event: _Event) -> None: ...
    def synchronize(self) -> None: ...


@dataclass
class _Slot:
    """One of the two buffers that take turns."""

    copied: _Event
    """Recorded on the copy stream once the pinned buffer may be refilled."""
    consumed: _Event
    """Recorded on the compute stream once the device buffer may be refilled."""
    pinned: Host | None = None
    device: Any = None


class StagedUploader(Uploader):
    """Sends blocks through two pinned buffers on a copy stream, in the data's own dtype.

    While the card works on one block, the host fills the next. If the array fits, its blocks
    land side by side on the card and later passes read them there.
    """

    def __init__(self, backend: CudaBackend, shape: tuple[int, int], budget: int | None) -> None:
        """Without a budget, the array is kept whatever its size."""
        super().__init__(backend)
        self._cupy, self._cupyx, self._shape = backend.cupy, backend.cupyx, shape
        self._room = math.inf if budget is None else budget // _KEPT_SHARE
        self._copies: _Stream | None = None
        self._slots: list[_Slot] = []
        self._kept: Array | None = None
        self._kept_axis: int | None = None
        self._kept_until = 0

    def resident(self) -> Array | None:
        if self._kept is None or self._kept_until < self._kept.shape[0]:
            return None
        return self._kept.T if self._kept_axis else self._kept

    def has_room(self, itemsize: int) -> bool:
        return math.prod(self._shape) * itemsize <= self._room

    def upload(self, raw: Array, axis: int, span: slice) -> Array:
        if lies_on(raw, self.backend.device) or 0 in raw.shape:
            return self.backend.asarray(raw)
        lines = to_host(raw).T if axis else to_host(raw)
        if lines.itemsize > 8:
            raise DeviceError(
                "A card has no long double. Use device='cpu', or round with X.astype(float)."
            )
        # CuPy has no big-endian types.
        dtype = lines.dtype.newbyteorder("=")
        compute = self._cupy.cuda.get_current_stream()
        if self._copies is None:
            self._copies = self._cupy.cuda.Stream(non_blocking=True)
            self._open(axis, dtype)
        # Everything that reads the previous block has been queued by now.
        self._slots[0].consumed.record(compute)
        self._slots.reverse()
        slot = self._slots[0]

        slot.copied.synchronize()
        if slot.pinned is None or slot.pinned.size < lines.size:
            slot.pinned = self._cupyx.empty_pinned(lines.size, dtype)
        pinned = slot.pinned[: lines.size].reshape(lines.shape)
        _copy_on_all_cores(lines, pinned)

        target = self._target(slot, axis, span, pinned)
        self._copies.wait_event(slot.consumed)
        target.set(pinned, stream=self._copies)
        slot.copied.record(self._copies)
        compute.wait_event(slot.copied)
        return target.T if axis else target

    def close(self) -> None:
        """Give the buffers back now, and not whenever the garbage collector finds them."""
        if self._copies is None:
            return
        # Wait first, because a copy that is still running does not keep its buffers alive.
        self._copies.synchronize()
        self._copies, self._slots, self._kept = None, [], None

    def _open(self, axis: int, dtype: DType) -> None:
        cuda = self._cupy.cuda
        self._slots = [
            _Slot(cuda.Event(disable_timing=True), cuda.Event(disable_timing=True))
            for _ in range(2)
        ]
        self._kept_axis, self._kept_until = axis if self.has_room(dtype.itemsize) else None, 0

    def _target(self, slot: _Slot, axis: int, span: slice, pinned: Host) -> Any:
        """Where on the card this block goes: into the array that is kept, or else into the slot."""
        if (axis, span.start) == (self._kept_axis, self._kept_until):
            if self._kept is None:
                shape = (self._shape[axis], pinned.shape[1])
                self._kept = self._allocate(slot, shape, pinned.dtype)
            self._kept_until = span.stop
            return self._kept[span]
        if slot.device is None or slot.device.size < pinned.size:
            slot.device = self._allocate(slot, (pinned.size,), pinned.dtype)
        return slot.device[: pinned.size].reshape(pinned.shape)

    def _allocate(self, slot: _Slot, shape: tuple[int, ...], dtype: DType) -> Array:
        array = self.backend.empty(shape, dtype)
        # The pool may hand out memory that queued work still uses.
        slot.consumed.record(self._cupy.cuda.get_current_stream())
        return array


def _copy_on_all_cores(source: Host, target: Host) -> None:
    """One core copies memory more slowly than the bus carries it."""
    step = -(-len(source) // min(allowed_threads(), 1 + source.nbytes // _WORTH_A_CORE))
    spans = [slice(start, start + step) for start in range(0, len(source), step)]
    ThreadRunner(NUMPY, Resources()).spread(lambda s: np.copyto(target[s], source[s]), spans)
