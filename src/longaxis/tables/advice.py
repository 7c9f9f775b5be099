"""Errors for input that is not a matrix. Each shows the code that mends that kind of container."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import array_api_compat as compat
import numpy as np

_MOST_FIELDS = 8
"""A longer list of arrays is a list of rows or of batches, and not one batch with its labels."""
_READERS = {
    ".csv": "pandas.read_csv(X)",
    ".npy": "numpy.load(X, mmap_mode='r')",
    ".npz": "numpy.load(X)[name]",
    ".parquet": "pandas.read_parquet(X)",
    ".h5": "h5py.File(X)[name]",
    ".h5ad": "anndata.read_h5ad(X, backed='r').X",
    ".nc": "xarray.open_dataarray(X)",
    ".zarr": "zarr.open(X)",
}
_AGAIN = "Make the iterator anew first, since one batch has been taken from it."


class RankError(ValueError):
    """The data does not have two axes.

    A reader raises it with only the shape, since it may not see the container that the user passed.
    `wrong_rank` then writes the message.
    """

    def __init__(self, message: str = "", shape: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.shape = tuple(shape)


def wrong_rank(data: object, shape: tuple[int, ...], *, is_batch: bool = False) -> RankError:
    """The error with its remedies. For a batch, they apply to the iterator X that gave it."""
    expected = f"Expected {'each batch to be ' * is_batch}a 2D array of rows by columns, got"
    if not shape:
        return RankError(f"{expected} a single value.")
    codes = [
        *_reshapings(data, shape),
        f"longaxis.fit_stack(X{'.toarray()' * hasattr(data, 'nnz')})",
    ]
    if is_batch:
        codes = [f"({code.replace('X', 'batch')} for batch in X)" for code in codes]
    if len(shape) == 1:
        message = (
            f"{expected} a 1D array of length {shape[0]}. Reshape your data with `{codes[0]}` if "
            f"it is one column, or with `{codes[1]}` if it is one row."
        )
    else:
        message = (
            f"{expected} shape {shape}. It can be read in three ways, each a different PCA:\n"
            f"- as images, where each of the {shape[0]} is one sample: pass `{codes[0]}`\n"
            f"- as tokens, where each vector of {shape[-1]} is one sample: pass `{codes[1]}`\n"
            f"- as a stack of {shape[-2]} x {shape[-1]} matrices, each with its own components: "
            f"use `{codes[2]}`"
        )
        if isinstance(data, list | tuple) and len(shape) == 3 and not is_batch:
            message += "\nIf the items are batches of rows, give fit iter(X)."
    return RankError(message + f"\n{_AGAIN}" * is_batch, shape)


def _reshapings(data: object, shape: tuple[int, ...]) -> tuple[str, str]:
    """Two pieces of code that make a matrix of the data.

    A vector becomes one column, or one row. With three or more axes, the rows are the first axis,
    as for images, or all but the last, as for tokens.
    """
    is_vector = len(shape) == 1
    if hasattr(data, "dims") and hasattr(data, "expand_dims"):
        if is_vector:
            return "X.expand_dims('one_column', axis=1)", "X.expand_dims('one_row')"
        return "X.stack(all_features=X.dims[1:])", "X.stack(all_samples=X.dims[:-1]).T"
    if hasattr(data, "iloc"):
        return "X.to_frame()", "X.to_frame().T"
    is_array = compat.is_array_api_obj(data) or hasattr(data, "nnz")
    is_store = hasattr(data, "shape") or hasattr(data, "get_shape")
    if is_array and hasattr(data, "reshape"):
        code = "X.reshape({})"
    elif is_array:
        code = "X.__array_namespace__().reshape(X, ({}))"
    elif is_store and not hasattr(data, "to_numpy") and not isinstance(data, memoryview):
        code = "X[:].reshape({})"
    else:
        code = "numpy.asarray(X).reshape({})"
    if is_vector:
        return code.format("-1, 1"), code.format("1, -1")
    return code.format(f"-1, {math.prod(shape[1:])}"), code.format(f"-1, {shape[-1]}")


def check_collection(data: Any) -> None:
    """Refuse what holds a matrix among other things, before NumPy walks through all of it."""
    if isinstance(data, str | os.PathLike):
        raise TypeError(
            f"X is a path or other text ({os.fspath(data)!r:.80}), and not the data. Open the file "
            f"first, as in `{_READERS.get(Path(data).suffix.lower(), _READERS['.csv'])}`."
        )
    if fields := _fields_of(data):
        raise TypeError(
            f"X is one column of records. Make a column of each field: pass `{fields}`."
        )
    if hasattr(data, "obs_names") and hasattr(data, "var_names"):
        raise TypeError(
            f"X is an annotated matrix ({type(data).__name__}). Pass `X.X`, or one of its layers. "
            "A backed one is read in blocks, and column_weight takes a mask of its genes."
        )
    if isinstance(data, Mapping):
        raise TypeError(
            f"X must be an array, a data frame or a sparse matrix, not {type(data).__name__}. "
            f"Pass the entry that holds the rows{_entry(data, 'X')}, or make a data frame of it."
        )
    if _is_labelled_item(data) and rank_of(data[0]) > 1:
        raise ValueError("X is a group of arrays, such as (x, y). Pass `X[0]`.")
    if hasattr(data, "shape") or hasattr(data, "__array__") or not _has_items(data):
        return
    if _is_labelled_item(first := data[0]):
        if min(map(rank_of, first)) and rank_of(first[0]) > 1:
            raise _batches_with_labels()
        raise ValueError(
            "X holds samples with their labels, such as (x, y). "
            "Pass `numpy.stack([X[i][0] for i in range(len(X))])`."
        )


def _fields_of(column: object) -> str | None:
    """For a column of records, the code that makes a column of each field. Otherwise None."""
    kind = column.dtype if hasattr(column, "dtype") else getattr(column, "type", None)
    if getattr(kind, "names", None) and isinstance(column, np.ndarray):
        return "numpy.lib.recfunctions.structured_to_unstructured(X)"
    if not type(getattr(kind, "pyarrow_dtype", kind)).__name__.startswith("Struct"):
        return None
    if hasattr(column, "iloc"):
        return "X.struct.explode()"
    return (
        "X.struct.unnest()" if hasattr(column, "struct") else "pyarrow.Table.from_struct_array(X)"
    )


def check_batch(batch: object) -> None:
    """Refuse a batch that holds more than the rows, such as a mapping or a pair (x, y)."""
    if isinstance(batch, Mapping):
        raise TypeError(
            "The batches are mappings. Yield the entry that holds the rows"
            f"{_entry(batch, 'batch', '({} for batch in X)')}. {_AGAIN}"
        )
    if isinstance(batch, list | tuple) and batch and rank_of(batch[0]) > 1:
        raise _batches_with_labels(f" {_AGAIN}")


def not_an_array(data: object) -> TypeError:
    message = f"X must be an array, a data frame or a sparse matrix, not {type(data).__name__}."
    if hasattr(data, "__iter__"):
        message += (
            " fit takes batches from an iterator: pass `iter(X)` if X yields arrays, or "
            "`(batch[0] for batch in X)` if it yields groups such as (x, y). "
            "Call any other method on each batch in turn."
        )
    return TypeError(message)


def ragged(row: int, length: int, expected: int) -> ValueError:
    return ValueError(
        f"The rows of X differ in length: row {row} has {length} value(s), and row 0 has "
        f"{expected}. Drop or pad the rows that differ."
    )


def _batches_with_labels(more: str = "") -> ValueError:
    return ValueError(
        "Each batch is a group of arrays, such as (x, y). Give fit the rows alone: pass "
        f"`(batch[0] for batch in X)`.{more}"
    )


def _entry(mapping: Mapping[object, object], name: str, code: str = "{}") -> str:
    keys = [key for key, value in mapping.items() if rank_of(value) > 1]
    return f", as in `{code.format(f'{name}[{keys[0]!r}]')}`" if keys else ""


def _has_items(data: Any) -> bool:
    is_sequence = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    return is_sequence and not hasattr(data, "keys") and len(data) > 0


def _is_labelled_item(item: object) -> bool:
    """Whether it looks like (x, y): an array, followed by items too unlike it to be more rows."""
    if not (isinstance(item, list | tuple) and 1 < len(item) <= _MOST_FIELDS):
        return False
    rank, widths = rank_of(item[0]), {tuple(a.shape[-1:]) for a in item if hasattr(a, "shape")}
    return rank > 0 and (len(widths) > 1 or any(rank_of(other) < rank for other in item[1:]))


def rank_of(item: object) -> int:
    """The number of axes, going by the first entry of each list."""
    if isinstance(item, list | tuple):
        return 1 + (rank_of(item[0]) if item else 0)
    return len(getattr(item, "shape", ()))
