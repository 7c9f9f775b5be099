"""The map for a few rows, kept between calls for as long as the attributes stay the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from longaxis.model.affine import FewRows
from longaxis.model.edits import EDITABLE

_WATCHED = (*EDITABLE, "feature_names_in_")
_LARGEST_SNAPSHOT = 2**23


class Shortcut(NamedTuple):
    few_rows: FewRows | None
    values: list[tuple[str, Any]]
    """What each attribute was bound to."""
    snapshots: list[tuple[Any, tuple[int, ...], bytes]]
    """Each array among those, with its shape and bytes, since it can be edited in place."""

    @classmethod
    def of(
        cls, attributes: Mapping[str, Any], make: Callable[[], FewRows | None]
    ) -> Shortcut | None:
        """None if an edit to these attributes could go unseen."""
        values = [(name, attributes.get(name)) for name in _WATCHED]
        arrays: list[Any] = [v for _, v in values if not isinstance(v, int | float | None)]
        if not all(map(_can_be_watched, arrays)):
            return None
        # Before the map, so that an edit from another thread cannot fall between them unseen.
        snapshots = [(array, array.shape, array.tobytes("A")) for array in arrays]
        return cls(make(), values, snapshots)

    def is_current(self, attributes: Mapping[str, Any]) -> bool:
        for name, value in self.values:
            if attributes.get(name) is not value:
                return False
        for array, shape, snapshot in self.snapshots:
            # startswith compares the bytes without a copy, but only those in row order.
            in_row_order = array if array.flags.c_contiguous else array.T
            if array.shape != shape or not snapshot.startswith(in_row_order):
                return False
        return True


def _can_be_watched(array: Any) -> bool:
    is_plain = type(array) in (np.ndarray, np.memmap) and array.dtype.kind in "iuf"
    return is_plain and array.flags.forc and array.nbytes <= _LARGEST_SNAPSHOT
