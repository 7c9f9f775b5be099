"""Row weights. Whole numbers count repeats. Any others are sampling weights, of any scale."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.libraries import to_host
from longaxis.dtypes import EPS, F32, F64, Host, stored_as
from longaxis.runners.tree import tree_merge

_LARGEST = 1e100
_SPAN = 2**14


class Totals(NamedTuple):
    """How much data has been seen."""

    rows: int = 0
    weighted_rows: int = 0
    """Rows whose weight is not zero."""
    weight: float = 0.0
    squared_weight: float = 0.0
    whole: bool = True
    """Whether every weight is a whole number."""

    def plus(self, other: Totals) -> Totals:
        return Totals(
            self.rows + other.rows,
            self.weighted_rows + other.weighted_rows,
            self.weight + other.weight,
            self.squared_weight + other.squared_weight,
            self.whole and other.whole,
        )

    @property
    def divisor(self) -> float:
        """n − 1 for repeats, and its unbiased counterpart for sampling weights."""
        if self.whole:
            return max(self.weight - 1, 0.0)
        return max(self.weight * (1 - 1 / self.effective_rows), 0.0) * (self.weighted_rows > 1)

    @property
    def effective_rows(self) -> float:
        """The n that sampling errors follow: Kish's effective size for sampling weights."""
        return self.weight if self.whole else self.weight / self.squared_weight * self.weight

    @property
    def samples(self) -> int:
        """The n of min(n, d)."""
        return int(self.weight) if self.whole else self.weighted_rows


class Roots:
    """√(w / unit), computed for one block at a time so that it takes no memory."""

    def __init__(self, weights: Host, unit: float) -> None:
        self.weights, self._unit = weights, unit

    def __getitem__(self, rows: slice | Host) -> Host:
        return np.sqrt(self.weights[rows].astype(F64) / self._unit)


class Weights(NamedTuple):
    totals: Totals
    roots: Roots | None = None
    """None if no weights were given."""
    unit: float = 1.0
    """The largest weight."""

    def of_each_row(self) -> Host:
        """The weights in float64, with 1 for every row if none were given."""
        return np.ones(self.totals.rows) if self.roots is None else self.roots.weights.astype(F64)

    def root_of_each_row(self) -> Host:
        """The same for the `Roots`."""
        return np.ones(self.totals.rows) if self.roots is None else self.roots[:]


def read_weights(sample_weight: Any, rows: int) -> Weights:
    if sample_weight is None:
        return Weights(Totals(rows, rows, float(rows), float(rows)))
    weights = as_real_array(sample_weight)
    if weights.ndim == 0:
        weights = np.broadcast_to(weights, rows)
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {rows} rows. "
            "Give one weight per row."
        )
    weights = checked_weights(weights, "sample_weight", "row")
    unit = float(weights.max(initial=0))
    if 0 < unit < 1 / _LARGEST:
        raise ValueError(f"Every sample_weight is under {1 / _LARGEST:g}. Scale them up.")
    spans = (weights[start : start + _SPAN].astype(F64) for start in range(0, rows, _SPAN))
    totals = tree_merge(map(_totals, spans), Totals.plus, 2) if rows else Totals()
    return Weights(totals, Roots(weights, unit or 1.0), unit or 1.0)


def as_real_array(sample_weight: object) -> Host:
    """The weights on the host, in any shape. Their values are not checked yet."""
    if np.ma.is_masked(sample_weight):
        raise ValueError("sample_weight has masked entries. Give those rows a weight of 0.")
    weights = np.asarray(to_host(sample_weight))
    try:
        if weights.dtype.kind not in "biuf":
            weights = weights.astype(F64, casting="unsafe" if weights.dtype == object else "safe")
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold real numbers, not {weights.dtype}.") from error
    return weights


def has_zeros(given: Any) -> bool:
    """For weights that have not been checked yet. Those just below 0 will count as 0."""
    if given is None:
        return False
    weights = np.asarray(np.ma.filled(to_host(given), 1))
    return not np.all(weights > 0 if weights.dtype.kind == "f" else weights)


def checked_weights(weights: Host, name: str, line: str) -> Host:
    """With 0 for those that are negative by rounding alone, as the cosine of 90° can be."""
    least, most = float(weights.min(initial=0)), float(weights.max(initial=0))
    if least >= 0 and most <= _LARGEST:
        return weights
    # float32's ε in any type, since such weights are often converted after they are computed.
    eps = max(EPS[F32], stored_as(weights.dtype).eps) if weights.dtype.kind == "f" else 0.0
    exact = weights.astype(F64)
    rounding = eps * exact.max(initial=0, where=np.isfinite(exact))
    if (bad := np.flatnonzero(~((exact >= -rounding) & (exact <= _LARGEST)))).size:
        raise ValueError(
            f"{name} must be finite, at most {_LARGEST:g} and not negative, but {bad.size} "
            f"value(s) are not: the first is {exact[bad[0]]}, in {line} {bad[0]}."
        )
    return np.maximum(weights, 0)


def _totals(weights: Host) -> Totals:
    sums = float(weights.sum()), float(np.einsum("i,i->", weights, weights))
    is_whole = bool((weights == np.round(weights)).all())
    return Totals(len(weights), int(np.count_nonzero(weights)), *sums, is_whole)
