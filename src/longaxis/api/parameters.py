"""Checking what users pass as parameters."""

from __future__ import annotations

import math
import re
from numbers import Integral, Real
from typing import Any, Literal, TypeGuard

import numpy as np

from longaxis.backends.libraries import to_host
from longaxis.dtypes import F32, F64, DType, Host
from longaxis.fit.planner import NAMED_SOLVERS
from longaxis.matrix.weights import Weights, checked_weights, has_zeros, read_weights
from longaxis.model.fitted import Settings
from longaxis.runners.devices import device_name
from longaxis.runners.runner import Resources
from longaxis.tables.data_array import check_row_order, coordinates, is_labelled
from longaxis.tables.layout import Layout
from longaxis.tables.result_labels import frame_labels, row_index
from longaxis.tables.table import Request, Table

type SolverName = Literal[
    "auto", "full", "covariance_eigh", "covariance_svd", "refined", "randomized", "arpack"
]
type Seed = int | np.integer | np.random.RandomState | np.random.Generator | None
PER_COLUMN = {"scale": "divisor", "column_weight": "weight"}
"""The parameters that can hold a value for each column, and what such a value is called."""
_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b\s*", re.IGNORECASE)
_FLAG = (bool, np.bool_)


def read_settings(p: Any) -> Settings:
    """`p` is a PCA, or anything else that has its parameters as attributes."""
    solver = p.svd_solver
    if not isinstance(solver, str) or (solver != "auto" and solver not in NAMED_SOLVERS):
        names = ", ".join(map(repr, ["auto", *NAMED_SOLVERS]))
        raise refusal("svd_solver", solver, f"one of {names}")
    _check_inert(p)
    return Settings(
        read_n_components(p.n_components),
        solver if solver == "auto" else NAMED_SOLVERS[solver].names[0],
        read_tolerance("tol", p.tol),
        read_flag("whiten", p.whiten),
        read_flag("center", p.center),
        read_scale(p.scale),
        read_dtype(p.dtype),
        read_seed(p.random_state),
        read_missing(p.missing),
        _column_weight(p.column_weight),
        read_flag("robust", p.robust),
    )


def match_columns(settings: Settings, p: object, layout: Layout) -> Settings:
    """Put labelled divisors and column weights in the order of the labelled columns."""
    for name, noun in PER_COLUMN.items():
        if isinstance(values := getattr(settings, name), np.ndarray):
            matched: Any = in_column_order(values, getattr(p, name), layout, name, noun)
            settings = settings._replace(**{name: matched})
    return settings


def in_column_order(values: Host, given: Any, layout: Layout, name: str, noun: str) -> Host:
    if layout.labels is None:
        return values
    labels = column_labels(given)
    if labels is None and hasattr(given, "iloc") and layout.labelling == "keys":
        # A Series labelled 0, 1, 2, ... goes by position, unless those are the columns' own keys.
        counted = tuple(map(str, given.index))
        labels = counted if set(counted) == set(layout.labels) else None
    if labels is None or labels == layout.labels:
        return values
    by_label = dict(zip(labels, values, strict=True))
    if missing := [label for label in layout.labels if label not in by_label]:
        raise ValueError(f"{name} has no {noun} labelled {missing[0]!r}, which is a column of X.")
    if len(by_label) < len(labels):
        raise ValueError(f"{name} has a label twice. Give its {noun}s in the order of X's columns.")
    return np.array([by_label[label] for label in layout.labels])


def weights_for(
    X: object, sample_weight: object, table: Table, leading: tuple[int, ...] | None = None
) -> Weights:
    """The checked row weights. If X is not a matrix, `leading` is its shape less the last axis."""
    check_row_order(X, sample_weight)
    if leading is not None and (given := to_host(sample_weight)).ndim:
        if given.shape != leading:
            raise ValueError(
                f"sample_weight has shape {given.shape}, but the rows of X have shape {leading}. "
                "Give one weight per row."
            )
        sample_weight = given.ravel()
    return read_weights(sample_weight, table.shape[0])


def read_resources(
    device: object, memory_limit: object = None, progress: object = None
) -> Resources:
    if device is not None:
        device_name(device)
    shown = None if progress is None else read_flag("progress", progress)
    return Resources(device, _memory(memory_limit), shown)


def fit_request(resources: Resources, settings: Settings, sample_weight: object) -> Request:
    """Nulls and masked entries are read as NaN if they may be filled, or have a weight of 0."""
    spares = has_zeros(sample_weight) or has_zeros(settings.column_weight)
    return Request(resources, None, settings.imputes or spares)


def read_n_components(value: Any) -> Any:
    if value is None or (isinstance(value, str) and value in ("mle", "parallel", "cv")):
        return value
    if is_count(value):
        return int(value)
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise refusal(
        "n_components",
        value,
        "None, a whole number, a share strictly between 0 and 1, 'mle', 'parallel' or 'cv'",
    )


def read_tolerance(name: str, value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, Real) and not isinstance(value, _FLAG) and 0 <= float(value) < math.inf:
        return float(value)
    raise refusal(name, value, "None or a number that is not negative")


def read_dtype(value: object) -> DType | None:
    if value is None:
        return None
    # Names are compared, so that the types of torch and JAX work too.
    name = getattr(value, "__name__", None) or str(value).rpartition(".")[2]
    if name in ("float32", "f4"):
        return F32
    if name in ("float64", "f8", "float"):
        return F64
    raise refusal("dtype", value, "None, 'float32' or 'float64'")


def is_count(value: object) -> TypeGuard[int]:
    # int comes first, because a check against the abstract class is slow.
    return isinstance(value, (int, Integral)) and not isinstance(value, bool) and int(value) >= 0


def refusal(name: str, value: object, expected: str) -> ValueError:
    return ValueError(f"The {name!r} parameter must be {expected}. Got {value!r} instead.")


def read_flag(name: str, value: object) -> bool:
    if not isinstance(value, _FLAG):
        raise refusal(name, value, "True or False")
    return bool(value)


def read_scale(value: object) -> bool | Host:
    if isinstance(value, _FLAG):
        return bool(value)
    divisors = _per_column(value)
    is_vector = divisors.ndim == 1 and divisors.dtype.kind in "iuf"
    if not (is_vector and ((divisors >= 0) & (divisors < math.inf)).all()):
        raise refusal("scale", value, "True, False, or one finite, positive divisor per column")
    return divisors.astype(F64)


def _column_weight(value: object) -> Host | None:
    if value is None:
        return None
    weights = _per_column(value)
    if weights.ndim != 1 or weights.dtype.kind not in "biuf":
        raise refusal("column_weight", value, "None, or one weight per column")
    return checked_weights(weights, "column_weight", "column").astype(F64)


def _per_column(value: object) -> Host:
    # The deviation of a wholly masked column is masked too, and such an entry counts as 0.
    return np.ma.filled(to_host(value), 0)


def column_labels(values: Any) -> tuple[str, ...] | None:
    """The labels of a DataArray, a Series or a frame. An index of 0, 1, 2, ... counts as none."""
    if is_labelled(values):
        return coordinates(values, -1)
    if labels := frame_labels(values):
        return labels
    if not hasattr(values, "iloc") or list(values.index) == list(range(len(values))):
        return None
    return tuple(map(str, values.index))


def read_missing(value: object) -> bool:
    """Whether gaps are imputed."""
    if not isinstance(value, str) or value not in ("raise", "impute"):
        raise refusal("missing", value, "'raise' or 'impute'")
    return value == "impute"


def read_seed(value: object) -> int:
    if value is None or is_count(value):
        return int(value or 0)
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return int.from_bytes(value.bytes(8), "little")
    raise refusal(
        "random_state", value, "None, a whole number, or a NumPy RandomState or Generator"
    )


def _memory(value: object) -> int | None:
    if value is None:
        return None
    nbytes = value
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        number, prefix, binary = match.groups()
        nbytes = float(number) * (1024 if binary else 1000) ** " kmgt".index(
            (prefix or " ").lower()
        )
    if isinstance(nbytes, Real) and not isinstance(nbytes, _FLAG) and 1 <= float(nbytes) < math.inf:
        return int(float(nbytes))
    raise refusal(
        "memory_limit", value, "None, a number of bytes, or a size such as '256MB' or '2GiB'"
    )


def _check_inert(p: Any) -> None:
    """scikit-learn's parameters that have no effect here still get its checks."""
    read_flag("copy", p.copy)
    if p.iterated_power != "auto" and not is_count(p.iterated_power):
        raise refusal("iterated_power", p.iterated_power, "'auto' or a whole number")
    if not is_count(p.n_oversamples) or p.n_oversamples < 1:
        raise refusal("n_oversamples", p.n_oversamples, "a whole number above 0")
    if p.power_iteration_normalizer not in ("auto", "QR", "LU", "none"):
        expected = "'auto', 'QR', 'LU' or 'none'"
        raise refusal("power_iteration_normalizer", p.power_iteration_normalizer, expected)


def check_square(C: object, table: Table) -> None:
    if table.shape[0] != table.shape[1]:
        raise ValueError(
            f"C must be a square covariance matrix, but has shape {table.shape}. For rows of "
            "data, call fit."
        )
    index, columns = row_index(C), table.layout.labels
    rows = None if index is None else tuple(map(str, index))
    if rows and columns and rows != columns and sorted(rows) == sorted(columns):
        raise ValueError(
            "The rows of C are in another order than its columns. Select both in the same order."
        )


def read_mean(mean: object, layout: Layout) -> Host:
    values = to_host(mean)
    if values.dtype.kind not in "biuf" or np.ma.is_masked(values) or not np.isfinite(values).all():
        raise ValueError("mean must hold finite, real numbers.")
    if values.ndim == 1 or values.shape[:-1] == (1,):
        values = in_column_order(values.ravel(), mean, layout, "mean", "value")
    if values.shape != (layout.width,):
        raise ValueError(
            f"mean has shape {values.shape}, but C has {layout.width} columns. Give one mean per "
            "column."
        )
    return np.array(values, F64)
