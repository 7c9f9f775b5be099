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


def open_labelled(data: Any, request: Request) -> Table | None:
    if not is_labelled(data):
        return None
    table = intake.open_table(data.data, request)
    if labels := coordinates(data, 1):
        table.layout = table.layout._replace(labels=labels, labelling="keys")
    return table
