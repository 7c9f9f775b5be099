"""From whatever the user passed to a table."""

from __future__ import annotations

from longaxis.tables.advice import RankError, wrong_rank
from longaxis.tables.dask_table import open_dask
from longaxis.tables.data_array import open_labelled
from longaxis.tables.dense import open_numpy, open_other_library
from longaxis.tables.disk import open_disk
from longaxis.tables.frame import open_frame
from longaxis.tables.masked import open_masked
from longaxis.tables.nested import open_nested
from longaxis.tables.sliced import open_sliced
from longaxis.tables.sparse_table import open_sparse
from longaxis.tables.table import Request, Table
from longaxis.tables.vectors import open_vectors


def open_table(data: object, request: Request) -> Table:
    """The data as a table, or an error that says how to make a matrix of it."""
    try:
        return _read(data, request)
    except RankError as error:
        # A reader may have seen only what was inside `data`, and the advice must fit `data` itself.
        raise wrong_rank(data, error.shape) from None


def open_columns(data: object, request: Request) -> Table:
    """Like `open_table`, but it refuses a table without columns."""
    table = open_table(data, request)
    if table.layout.width == 0:
        raise ValueError(
            f"Found array with 0 feature(s) (shape={table.shape}) while a minimum of 1 is "
            "required. Check the selection of columns."
        )
    return table


def _read(data: object, request: Request) -> Table:
    """Ask each reader in turn. All but the last give None for a container that is not theirs.

    A reader of containers that hold other containers is given a function to open those with.
    """
    return (
        open_numpy(data, request)
        or open_masked(data, request)
        or open_sparse(data, request)
        or open_dask(data, request, open_table)
        or open_frame(data, request, _read)
        or open_vectors(data, request, _read)
        or open_other_library(data, request)
        or open_labelled(data, request, _read)
        or open_disk(data, request)
        or open_sliced(data, request)
        or open_nested(data, request, _read)
    )
