"""The map for a few rows, kept between calls for as long as the attributes stay the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from longaxis.dtypes import Host
from longaxis.model.affine import FewRows
from longaxis.model.edits import EDITABLE

_WATCHED = (*EDITABLE, "feature_names_in_")
_LARGEST_SNAPSHOT = 2**23


class Shortcut(NamedTuple):
    few_rows: FewRows | None
    values: list[tuple[str, object]]
    """The object that each attribute held when the shortcut was made."""
    snapshots: list[tuple[Host, tuple[int, ...], bytes]]
    """Each array among those, with its shape and bytes, since it can be edited in place."""

    @classmethod
    def of(
        cls, attributes: Mapping[str, object], make: Callable[[], FewRows | None]
    ) -> Shortcut | None:
        """A new shortcut, or None if an edit to these attributes could go unnoticed."""
        values = [(name, attributes.get(name)) for name in _WATCHED]
        arrays: list[Any] = [v for _, v in values if not isinstance(v, int | float | None)]
        if not all(map(_can_be_watched, arrays)):
            return None
        # The bytes are copied before the map is made, so that an edit which another thread makes
        # in between is noticed by the next call.
        snapshots = [(array, array.shape, array.tobytes("A")) for array in arrays]
        return cls(make(), values, snapshots)

    def is_current(self, attributes: Mapping[str, object]) -> bool:
        for name, value in self.values:
            if attributes.get(name) is not value:
                return False
        for array, shape, snapshot in self.snapshots:
            # startswith compares the bytes without copying them, but needs a C-contiguous array.
            in_row_order = array if array.flags.c_contiguous else array.T
            if array.shape != shape or not snapshot.startswith(in_row_order):
                return False
        return True


def _can_be_watched(array: Any) -> bool:
    is_plain = type(array) in (np.ndarray, np.memmap) and array.dtype.kind in "iuf"
    return is_plain and array.flags.forc and array.nbytes <= _LARGEST_SNAPSHOT
