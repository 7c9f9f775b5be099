"""What the readers expect of other libraries' containers, written down for type checkers.

None of the optional libraries is imported when the program runs.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, Self

import scipy.sparse

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

type ArrowTable = pyarrow.Table | pyarrow.RecordBatch
type ArrowColumn = pyarrow.Array | pyarrow.ChunkedArray
type Frame = pandas.DataFrame | polars.DataFrame | ArrowTable
type Csr = scipy.sparse.csr_array[Any, tuple[int, int]]
"""A sparse matrix that is stored by rows. CuPy's class has the same methods as SciPy's."""
type Csc = scipy.sparse.csc_array[Any]
"""A sparse matrix that is stored by columns."""


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


class Sliceable(Protocol):
    """Anything that gives a part of itself for a slice. That part may be of any library."""

    def __getitem__(self, index: Any, /) -> Any: ...


class NetcdfVariable(Shaped, Sliceable, Protocol):
    """A variable of the netCDF4 library, which stays in its file until it is sliced."""

    def chunking(self) -> list[int] | str: ...


class DataArray(Protocol):
    """xarray's DataArray, or its Variable, which is the same without coordinates."""

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    ndim: int
    chunks: tuple[tuple[int, ...], ...] | None
    encoding: Mapping[str, object]
    data: Sliceable

    def __getitem__(self, index: object, /) -> Self: ...
    def expand_dims(self, dim: str, /) -> Self: ...
    def copy(self, *, deep: bool, data: object) -> Self: ...
