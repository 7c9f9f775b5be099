"""Copies that outlast a call, so that a model's arrays cross the bus only when they change.

A memo holds the latest copy under each name, with what it was made from. Each is complete before
it is stored, so any thread or stream may read it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import array_api_compat as compat
import numpy as np

from longaxis.backends.libraries import adopt, cuda_index, has_cupy, to_host
from longaxis.dtypes import Host

if TYPE_CHECKING:
    from longaxis.backends.cuda.backend import CudaBackend

type Memo = dict[Any, Any]
type Operands = tuple[Any, ...]


def uploaded(
    backend: CudaBackend, memo: Memo, make: Callable[..., Operands], sources: Operands
) -> Operands:
    """`make(*sources)` on the card. The sources are host arrays that never change, or None."""
    name = (make, backend.name)
    kept = memo.get(name)
    if kept is None or not all(map(_is_same, kept[0], sources)):
        parts = (p if p is None else backend.keep(backend.asarray(p)) for p in make(*sources))
        kept = memo[name] = sources, tuple(parts)
    return kept[1]


def downloaded(memo: Memo, name: str, array: Any) -> Host:
    """An array that may be edited in place. On a card, it is compared with a snapshot there."""
    if isinstance(array, np.ndarray):
        return array
    card = cuda_index(getattr(array, "device", None))
    if card is None or not (compat.is_cupy_array(array) or has_cupy()):
        return to_host(array)
    view: Any = adopt(array)[0]
    if view.dtype.kind != "f":
        return to_host(array)
    with view.device:
        kept = memo.get((name, card))
        if kept is None or not _has_same_bits(kept[0], view):
            snapshot = view.copy()
            kept = memo[name, card] = snapshot, to_host(snapshot)
    return np.asarray(kept[1])


def _is_same(a: Host | None, b: Host | None) -> bool:
    if a is None or b is None:
        return a is b
    return a is b or (a.dtype == b.dtype and np.array_equal(a, b, equal_nan=True))


def _has_same_bits(a: Any, b: Any) -> bool:
    """As floats, a card would take subnormals for 0."""
    bits = f"u{a.itemsize}"
    return (a.shape, a.dtype) == (b.shape, b.dtype) and bool((a.view(bits) == b.view(bits)).all())
