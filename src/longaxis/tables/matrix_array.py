"""An array of shape (..., n, d), as matrices."""

from __future__ import annotations

from typing import Any

import array_api_compat as compat
import numpy as np

from longaxis.backends.libraries import on_device_of
from longaxis.dtypes import Host
from longaxis.tables import nested
from longaxis.tables.advice import check_collection
from longaxis.tables.data_array import is_labelled, values_of
from longaxis.tables.frame import is_frame
from longaxis.tables.leading_axes import flattened, known_shape, reshaped
from longaxis.tables.masked import with_nan
from longaxis.tables.sliced import Slices, declared_shape
from longaxis.tables.vectors import holds_vectors, refuse_matrices


class Matrices:
    def __init__(self, data: Any) -> None:
        if is_frame(data) or hasattr(data, "nnz") or getattr(data, "format", "") in ("csr", "csc"):
            raise TypeError(
                "fit_stack takes a dense array of shape (..., n, d). For a data frame or a sparse "
                "matrix, call `longaxis.PCA().fit(X)`."
            )
        if isinstance(data, list | tuple) and len({np.shape(item) for item in data}) > 1:
            raise ValueError(
                "The matrices of a stack must have one shape. Pad the short ones with rows of "
                "sample_weight 0, or call fit_stack once for each shape."
            )
        check_collection(data)
        if holds_vectors(data):
            refuse_matrices(data)
        is_bare = declared_shape(data) is None and not compat.is_dask_array(data)
        if is_bare or (isinstance(data, np.ndarray) and data.dtype == object):
            data = nested.as_numbers(data)
        shape = known_shape(data) or np.shape(data)
        if len(shape) < 2 or not shape[-1]:
            raise ValueError(
                "fit_stack takes an array of shape (..., n, d), with at least one column, but X "
                f"has shape {shape}."
            )
        self.leading, self.shape = shape[:-2], (shape[-2], shape[-1])
        self._data = values_of(data) if is_labelled(data) else data
        self._slices = Slices(self._data, shape)

    def flat(self) -> Any:
        """With each matrix as one row."""
        data = self._data if self.leading else reshaped(self.one(0), (1, *self.shape))
        return flattened(data, (*(self.leading or (1,)), *self.shape), len(self.leading) or 1)

    def one(self, place: int, weights: Host | None = None) -> Any:
        """With zeros in any row whose weight is 0."""
        box = (*(slice(i, i + 1) for i in self._index(place)), slice(0, self.shape[0]))
        matrix = reshaped(self._slices.part(box), self.shape)
        matrix = with_nan(matrix) if np.ma.is_masked(matrix) else matrix
        if weights is None or weights.all():
            return matrix
        xp = compat.array_namespace(matrix)
        with on_device_of(matrix):
            counts = xp.asarray(weights[:, None] > 0, device=compat.device(matrix))
            return xp.where(counts, matrix, xp.zeros_like(matrix))

    def name(self, place: int) -> str:
        return f"X{self._index(place) or ''}"

    def _index(self, place: int) -> list[int]:
        return [int(i) for i in np.unravel_index(place, self.leading)]
