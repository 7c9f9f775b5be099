"""What a fit says about itself."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from longaxis.dtypes import F32, Host

_PUBLIC = (
    *("solver", "device", "reason", "passes", "condition", "digits", "error", "axis_error"),
    *("gap_share", "steps", "thresholds", "kernels", "cross_validation", "outliers"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Which method ran, why, and how accurate its result is.

    The errors are estimates from above, made by the run itself. They are not proofs.

    Attributes
    ----------
    solver : str
        The method that gave the result.
    device : str
        Where the work ran.
    kernels : str or None
        The CPU's compiled kernels that ran: "avx512", "avx2", "neon" or "none". It is None for a
        model that was saved before version 0.4.
    reason : str
        The routes that were tried, and why each was kept or left.
    passes : int
        How many times the data was read.
    error : ndarray of shape (n_components,)
        Estimates of |computed σᵢ − σᵢ|.
    axis_error : ndarray of shape (n_components,)
        Estimates of the sine of the angle between each axis and the true one. A value near 1
        marks a near-tie, where only the subspace of the tied axes is determined.
    condition : float
        σ₁ / σₖ, over the components returned.
    digits : float
        The digits that hold in every singular value above the noise.
    gap_share : float
        The share of the entries that were missing.
    steps : int
        The steps of expectation and maximisation that the gaps took. 0 without gaps.
    thresholds : ndarray of shape (min(n_samples, n_features),) or None
        After parallel analysis, the share of the variance that each component had to exceed.
    cross_validation : tuple of float, or None
        After n_components="cv", entry i is the mean log-likelihood of a held-out row under i + 1
        components. The highest one was chosen.
    outliers : ndarray of int, or None
        After robust=True, the positions of the rows that the fit left out, in rising order.

    Examples
    --------
    >>> import longaxis
    >>> report = longaxis.PCA(1).fit([[0, 1], [2, 0], [5, 3]]).report_
    >>> report.solver, report.passes, report.digits > 8
    ('covariance_eigh', 1, True)
    """

    solver: str
    device: str
    reason: str
    passes: int
    error: Host
    axis_error: Host
    singular_values: Host
    counted: Host
    """Whether each component stands above the input's rounding noise."""
    gap_share: float = 0.0
    steps: int = 0
    thresholds: Host | None = None
    kernels: str | None = None
    cross_validation: tuple[float, ...] | None = None
    outliers: Host | None = None

    @property
    def condition(self) -> float:
        """σ₁ / σₖ, over the components returned."""
        if not self.singular_values.any():
            return 1.0
        first, last = float(self.singular_values.max()), float(self.singular_values.min())
        return first / last if last else math.inf

    @property
    def digits(self) -> float:
        """The digits that hold in every singular value above the noise."""
        errors, values = self.error[self.counted], self.singular_values[self.counted]
        pairs = zip(errors.tolist(), values.tolist(), strict=True)
        return min((math.log10(v / e) for e, v in pairs if 0 < e < math.inf), default=math.inf)

    def to_dict(self) -> dict[str, Any]:
        """The report as text, numbers and lists, which JSON and AnnData's `uns` accept.

        Returns
        -------
        dict
            With the attributes' names as keys. A number that is infinite becomes None.

        Examples
        --------
        >>> import longaxis
        >>> longaxis.PCA(1).fit([[0, 1], [2, 0], [5, 3]]).report_.to_dict()["passes"]
        1
        """
        return {name: _plain(getattr(self, name)) for name in _PUBLIC}

    def selected(self, rows: Host) -> Report:
        """The report for only these components."""
        names = ("error", "axis_error", "singular_values", "counted")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def __setstate__(self, state: dict[str, object] | tuple[None, dict[str, object]]) -> None:
        # Format 1 pickled it with slots, which come second in a pair.
        vars(self).update(state[1] if isinstance(state, tuple) else state)

    def __repr__(self) -> str:
        noise = len(self.counted) - int(self.counted.sum())
        digits = (
            "none to count" if math.isinf(self.digits) else f"{math.floor(self.digits)} or more"
        )
        rows = {
            "solver": self.solver,
            "device": self.device,
            **({"kernels": self.kernels} if self.kernels else {}),
            "passes": str(self.passes),
            **({"gaps": f"{self.gap_share:.2%}, in {self.steps} steps"} if self.steps else {}),
            **({} if self.outliers is None else {"outliers": f"{len(self.outliers):,} left out"}),
            "condition": f"{self.condition:.3g}",
            "digits": digits + (f" (leaving out {noise} at the noise level)" if noise else ""),
            "axis error": f"at most {self.axis_error[self.counted].max(initial=0.0):.1e}",
            "reason": ("\n" + " " * 12).join(textwrap.wrap(self.reason, 76)),
        }
        return "\n".join(f"{name:<12}{value}" for name, value in rows.items())


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, np.ndarray):
        # A list must hold numbers alone, so an estimate without a bound gets the largest.
        return np.nan_to_num(value, nan=np.finfo(np.promote_types(value.dtype, F32)).max).tolist()
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
