"""Reading row labels as classes or as a quantity."""

from __future__ import annotations

from collections.abc import Collection
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from longaxis.api.parameters import refusal
from longaxis.backends.libraries import to_host
from longaxis.dtypes import Host

type LabelValues = ArrayLike | Collection[object]
"""One label for each row, as the user gives them."""

_MOST_NUMBERED_CLASSES = 20


class Labels(NamedTuple):
    values: Host
    """Each row's quantity, or its index in `classes`. NaN where the label is missing."""
    classes: list[str] | None
    title: str


def read_labels(labels: LabelValues, rows: int, continuous: bool | None) -> Labels:
    if continuous not in (None, True, False):
        raise refusal("continuous", continuous, "None, True or False")
    # NumPy would turn a NaN among strings into the text "nan".
    given = np.array(labels, object) if isinstance(labels, list | tuple) else to_host(labels)
    if given.shape != (rows,):
        raise ValueError(
            f"labels has shape {given.shape}, but X has {rows} rows. Give one label per row."
        )
    distinct, codes = _distinct(np.ma.getdata(given))
    known = np.array([not _is_missing(value) for value in distinct.tolist()], bool)
    present = known[codes] & ~np.ma.getmaskarray(given)
    kept = np.flatnonzero(np.bincount(codes[present]))
    distinct = distinct[kept]
    numeric = distinct.dtype.kind in "biuf" or all(isinstance(v, Real) for v in distinct)
    if continuous and not numeric:
        raise ValueError("continuous=True needs labels that are numbers.")
    if continuous is None:
        declared = "categor" in str(getattr(labels, "dtype", "")).lower()
        continuous = numeric and not declared and not _are_codes(distinct)

    lookup, classes = np.full(len(known), np.nan), None
    if continuous:
        lookup[kept] = distinct
    else:
        order = np.argsort(_ranks(labels, distinct, numeric), kind="stable")
        lookup[kept[order]] = np.arange(len(kept))
        classes = [_name(value) for value in distinct[order]]
    title = getattr(labels, "name", None)
    values = np.where(present, lookup[codes], np.nan)
    return Labels(values, classes, title if isinstance(title, str) else "")


def _distinct(given: Host) -> tuple[Host, Host]:
    if given.dtype.kind in "biufmM":
        return np.unique(given, return_inverse=True)
    # Hashing is quicker than sorting text, and copes with None among it.
    seen: dict[object, int] = {}
    codes = np.array([seen.setdefault(value, len(seen)) for value in given.tolist()], np.intp)
    return np.fromiter(seen, object, len(seen)), codes


def _ranks(labels: LabelValues, distinct: Host, numeric: bool) -> Host:
    """A pandas categorical has an order of its own, such as low, medium, high."""
    categories = getattr(getattr(labels, "dtype", None), "categories", None)
    if index_of := getattr(categories, "get_indexer", None):
        return index_of(distinct)
    return distinct.astype(float if numeric else str)


def _is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return not -np.inf < value < np.inf
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _name(value: object) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    # A gap turns a column of whole numbers into floats.
    return str(value).removesuffix(".0") if isinstance(value, Real) else str(value)


def _are_codes(distinct: Host) -> bool:
    return len(distinct) <= _MOST_NUMBERED_CLASSES and all(v == int(v) for v in distinct)
