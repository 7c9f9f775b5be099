"""Row weights. A weight counts repeats of its row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from longaxis.backends.libraries import to_host
from longaxis.dtypes import Host

_LARGEST = 1e100


@dataclass(slots=True)
class Totals:
    """How much data has been seen."""

    rows: int = 0
    weighted_rows: int = 0
    """Rows whose weight is not zero."""
    weight: float = 0.0
    squared_weight: float = 0.0
    whole: bool = True
    """Whether every weight is a whole number."""

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            self.rows + other.rows,
            self.weighted_rows + other.weighted_rows,
            self.weight + other.weight,
            self.squared_weight + other.squared_weight,
            self.whole and other.whole,
        )

    @property
    def divisor(self) -> float:
        """n − 1 for counts, and its unbiased counterpart for weights that are fractions."""
        unbiased = self.weight - self.squared_weight / self.weight if self.weighted_rows > 1 else 0
        return max(self.weight - 1, unbiased, 0.0)

    @property
    def samples(self) -> int:
        """The n of min(n, d)."""
        return int(self.weight) if self.whole else self.weighted_rows


@dataclass(slots=True)
class Weights:
    totals: Totals
    roots: Host | None = None
    """√(w / unit) for each row, or None if no weights were given."""
    unit: float = 1.0


def read_weights(sample_weight: Any, rows: int) -> Weights:
    if sample_weight is None:
        return Weights(Totals(rows, rows, float(rows), float(rows)))
    if np.ma.is_masked(sample_weight):
        raise ValueError("sample_weight has masked entries. Give those rows a weight of 0.")
    given = to_host(sample_weight)
    try:
        weights = given.astype(float, casting="unsafe" if given.dtype == object else "same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold real numbers, not {given.dtype}.") from error
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {rows} rows. "
            "Give one weight per row."
        )
    bad = np.flatnonzero(~((weights >= 0) & (weights <= _LARGEST)))
    if bad.size:
        raise ValueError(
            f"sample_weight must be finite, at most {_LARGEST:g} and not negative, but {bad.size} "
            f"value(s) are not: the first is {weights[bad[0]]}, in row {bad[0]}."
        )
    unit = float(weights.max(initial=0.0)) or 1.0
    if unit < 1 / _LARGEST:
        raise ValueError(f"Every sample_weight is under {1 / _LARGEST:g}. Scale them up.")
    totals = Totals(
        rows,
        int(np.count_nonzero(weights)),
        float(weights.sum()),
        float(np.einsum("i,i->", weights, weights)),
        bool((weights == np.round(weights)).all()),
    )
    weights /= unit
    return Weights(totals, np.sqrt(weights, out=weights), unit)
