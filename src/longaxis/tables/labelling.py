"""Giving results the labels of the frame, or the DataArray, that they came from."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from longaxis.backends.libraries import to_host
from longaxis.tables.frame import is_frame, vector_column
from longaxis.tables.labelled import is_labelled


def new_frame(library: str, values: Any, columns: Sequence[Any], index: Any = None) -> Any:
    """Only pandas has an index."""
    values = to_host(values)
    if library == "pandas":
        return import_module(library).DataFrame(values, index, columns, copy=False)
    return nw.from_dict(dict(zip(columns, values.T, strict=True)), backend=library).to_native()  # type: ignore[arg-type, unused-ignore]


def row_index(data: Any) -> Any:
    """The pandas index of a frame's or a DataArray's rows, or None."""
    if is_labelled(data):
        return getattr(data, "indexes", {}).get(data.dims[0])
    return data.index if hasattr(data, "iloc") else None


def labelled_like(data: Any, values: Any) -> Any:
    """`values` has the shape of `data`. It is returned as it is if `data` has no labels."""
    if is_labelled(data):
        return data.copy(deep=False, data=values)
    if _is_frame_of_vectors(data):
        return values
    if nw.dependencies.is_pandas_dataframe(data):
        return new_frame("pandas", values, data.columns, data.index)
    if (frame := _other_frame(data)) is None:
        return values
    return new_frame(str(frame.implementation), values, _value_columns(frame))


def with_gaps_from(data: Any, filled: Any) -> Any:
    """As `labelled_like`, but a frame's complete columns stay as they are, types included."""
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
    for name, values in zip(_value_columns(frame), filled.T, strict=True):
        column = frame[name]
        if column.null_count() or (column.dtype.is_float() and column.is_nan().any()):
            dtype = column.dtype if column.dtype.is_float() else nw.Float64()
            replaced.append(nw.new_series(name, values, backend=frame.implementation).cast(dtype))
    return frame.with_columns(*replaced).to_native()


def _is_frame_of_vectors(data: Any) -> bool:
    """Its one label does not name the values in each vector."""
    return is_frame(data) and vector_column(data) is not None


def _other_frame(data: Any) -> Any:
    arrow = nw.dependencies.get_pyarrow()
    data = arrow.table(data) if arrow and isinstance(data, arrow.RecordBatch) else data
    return (
        nw.from_native(data, eager_only=True) if nw.dependencies.is_into_dataframe(data) else None
    )


def _value_columns(frame: Any) -> list[str]:
    """Without those in which pandas stored its index in an Arrow table."""
    stored = getattr(frame.to_native().schema, "pandas_metadata", None) or {}
    return [name for name in frame.columns if name not in stored.get("index_columns", [])]
