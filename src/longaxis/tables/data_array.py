"""xarray's DataArray: another container, with coordinates that label its columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from longaxis.tables.containers import DataArray, Sliceable
from longaxis.tables.table import Opener, Request, Table, check_shape

if TYPE_CHECKING:
    import pandas


def is_labelled(data: object) -> TypeGuard[DataArray]:
    # The class is asked for `.data`, since the object would load its whole file to answer.
    return hasattr(type(data), "data") and hasattr(data, "dims")


class Keyed(NamedTuple):
    """Any container, with labels for its columns."""

    values: object
    labels: tuple[str, ...] | None


def values_of(data: DataArray) -> Sliceable:
    """The container within. A variable that is still in its file is left there, to be sliced."""
    is_in_file = "source" in data.encoding and data.chunks is None
    # xarray has no public way to ask whether the values have been loaded.
    return _InFile(data) if is_in_file and not getattr(data, "_in_memory", True) else data.data


class _InFile:
    """A DataArray that loads only the part that is sliced, and gives it without its labels."""

    def __init__(self, data: DataArray) -> None:
        self._variable: DataArray = getattr(data, "variable", data)
        self.shape = data.shape

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Sliceable:
        return self._variable[index].data


def coordinates(data: DataArray, axis: int) -> tuple[str, ...] | None:
    index = getattr(data, "indexes", {}).get(data.dims[axis])
    return None if index is None else tuple(map(str, index))


def check_row_order(data: object, weights: object) -> None:
    """Weights go by position, so refuse those whose labels say that they belong elsewhere."""
    if is_labelled(data) and is_labelled(weights) and data.ndim > weights.ndim > 1:
        labels = [(coordinates(weights, i), coordinates(data, i)) for i in range(weights.ndim)]
        is_wrong = weights.dims != data.dims[:-1] or any(a and b and a != b for a, b in labels)
    else:
        given = _row_labels(weights)
        rows = None if given is None else _row_labels(data)
        if given is None or rows is None or len(rows) != len(given) or rows.equals(given):
            return
        # A Series may be labelled by something other than the rows, such as their classes. So it is
        # refused only if it has the rows' own labels, in another order.
        is_wrong = (is_labelled(data) and is_labelled(weights)) or rows.isin(given).all()
    if is_wrong:
        raise ValueError(
            "sample_weight has other labels than the rows of X, or has them in another order. "
            "Select it by X's labels, or pass its bare values to go by position."
        )


def _row_labels(data: Any) -> pandas.Index | None:
    """The labels of the rows, if any. A frame's integer index only counts rows, and is ignored."""
    if is_labelled(data):
        return getattr(data, "indexes", {}).get(data.dims[0]) if data.dims else None
    return data.index if hasattr(data, "iloc") and data.index.dtype.kind not in "iu" else None


def open_labelled(data: object, request: Request, open_inner: Opener) -> Table | None:
    if is_labelled(data):
        check_shape(data.shape)
        data = Keyed(values_of(data), coordinates(data, 1))
    if not isinstance(data, Keyed):
        return None
    table = open_inner(data.values, request)
    if data.labels:
        table.layout = table.layout._replace(labels=data.labels, labelling="keys")
    return table
