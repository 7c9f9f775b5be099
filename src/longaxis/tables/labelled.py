"""xarray's DataArray: another container, with coordinates that label its columns."""

from __future__ import annotations

from typing import Any

from longaxis.tables import intake
from longaxis.tables.table import Request, Table


def is_labelled(data: Any) -> bool:
    return hasattr(data, "dims") and hasattr(data, "data")


def coordinates(data: Any, axis: int) -> tuple[str, ...] | None:
    index = getattr(data, "indexes", {}).get(data.dims[axis])
    return None if index is None else tuple(map(str, index))


def check_row_order(data: Any, weights: Any) -> None:
    """Weights go by position, so refuse those whose labels say that they belong elsewhere."""
    given = _row_labels(weights)
    rows = None if given is None else _row_labels(data)
    if rows is None or len(rows) != len(given) or rows.equals(given):
        return
    # A Series may be labelled by something else than the rows, such as their classes.
    if (is_labelled(data) and is_labelled(weights)) or rows.isin(given).all():
        raise ValueError(
            "sample_weight has other labels than the rows of X, or has them in another order. "
            "Select it by X's labels, or pass its bare values to go by position."
        )


def _row_labels(data: Any) -> Any:
    """A pandas index. Those of integers only count the rows, unless they are coordinates."""
    if is_labelled(data):
        return getattr(data, "indexes", {}).get(data.dims[0]) if data.dims else None
    return data.index if hasattr(data, "iloc") and data.index.dtype.kind not in "iu" else None


def open_labelled(data: Any, request: Request) -> Table | None:
    if not is_labelled(data):
        return None
    table = intake.open_table(data.data, request)
    if labels := coordinates(data, 1):
        table.layout = table.layout._replace(labels=labels, labelling="keys")
    return table
