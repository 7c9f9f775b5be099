"""Giving results the labels of the frame, or the DataArray, that they came from."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

from longaxis.backends.libraries import to_host
from longaxis.dtypes import Array
from longaxis.tables.containers import Frame
from longaxis.tables.data_array import is_labelled
from longaxis.tables.frame import is_frame, value_labels, vector_column

if TYPE_CHECKING:
    import pandas


def new_frame(
    library: str, values: Array, columns: Sequence[Hashable], index: object = None
) -> Frame:
    """A data frame of the named library. `index` is used only by pandas, as no other has one."""
    values = to_host(values)
    if library == "pandas":
        return import_module(library).DataFrame(values, index, columns, copy=False)
    return nw.from_dict(dict(zip(columns, values.T, strict=True)), backend=library).to_native()  # type: ignore[arg-type, unused-ignore]


def row_index(data: Any) -> pandas.Index | None:
    """The pandas index of a frame's or a DataArray's rows, or None."""
    if is_labelled(data):
        return getattr(data, "indexes", {}).get(data.dims[0])
    return data.index if hasattr(data, "iloc") else None


def labelled_like(data: object, values: Array) -> Any:
    """`values`, which has the shape of `data`, with the labels of `data` if that has any."""
    if is_labelled(data):
        return data.copy(deep=False, data=values)
    if _is_frame_of_vectors(data):
        return values
    if nw.dependencies.is_pandas_dataframe(data):
        return new_frame("pandas", values, data.columns, data.index)
    if (frame := _other_frame(data)) is None:
        return values
    return new_frame(str(frame.implementation), values, value_labels(data))


def with_gaps_from(data: object, filled: Any) -> Any:
    """Like `labelled_like`, but a frame's columns without gaps keep their values and types."""
    if _is_frame_of_vectors(data):
        return filled
    if nw.dependencies.is_pandas_dataframe(data):
        result = data.copy()
        for place in np.flatnonzero(data.isna().any().to_numpy()):
            is_single = str(data.dtypes.iloc[place]).lower() == "float32"
            result.isetitem(place, filled[:, place].astype("float32" if is_single else "float64"))
        return result
    if (frame := _other_frame(data)) is None:
        return labelled_like(data, filled)
    replaced = []
    for name, values in zip(value_labels(data), filled.T, strict=True):
        column = frame[name]
        if column.null_count() or (column.dtype.is_float() and column.is_nan().any()):
            dtype = column.dtype if column.dtype.is_float() else nw.Float64()
            replaced.append(nw.new_series(name, values, backend=frame.implementation).cast(dtype))
    return frame.with_columns(*replaced).to_native()


def _is_frame_of_vectors(data: object) -> bool:
    """Results get no labels from such a frame, since its one label names no single entry."""
    return is_frame(data) and vector_column(data) is not None


def _other_frame(data: Any) -> nw.DataFrame[Any] | None:
    """A frame of a library other than pandas, behind Narwhals' common interface."""
    arrow = nw.dependencies.get_pyarrow()
    data = arrow.table(data) if arrow and isinstance(data, arrow.RecordBatch) else data
    return (
        nw.from_native(data, eager_only=True) if nw.dependencies.is_into_dataframe(data) else None
    )


def frame_labels(data: object) -> tuple[str, ...]:
    """The labels of a frame's columns. Anything else has none."""
    return tuple(map(str, value_labels(data))) if is_frame(data) else ()
