"""The accuracy contract, and estimates of error. Each function depends on its arguments alone.

    allowedᵢ = tol σᵢ + max(50 ε, 5 √min(n, d) ε₆₄) σ₁

bounds both the error of the singular value σᵢ and gapᵢ · sin(angle of axis i to the true one).
ε is the machine epsilon of the results, and the second term is called the floor. The Gram matrix is
DᵀD for the centred data D. Its eigenvalues λᵢ = σᵢ² are called `squares`, and the σᵢ `values`.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from longaxis.dtypes import EPS, EPS64, F32, F64, TINY, DType, Host

DEFAULT_TOL = {F32: 1e-4, F64: 1e-8}

GRAM_ROUNDING = 96.0
"""The error assumed in an entry of a Gram matrix, in ε times the norms of its two columns. Random
rounding would need about 4, but on flags or repeated rows every addition rounds the same way."""

DERIVED_TOL = 0.004
"""The relative error allowed in a variance that a result such as T² divides by. Those results
promise 1%, and need the rest of it for errors of their own."""

_CHUNK_CELLS = 2**17


class Goal(NamedTuple):
    """What is asked of a decomposition."""

    wanted: int | float | Literal["mle"]
    """A number of components, a share of the variance, or "mle" for Minka's choice."""
    limit: int
    """min(n, d), which is the most components that there can be."""
    dtype: DType
    tol: float
    whiten: bool
    floor64: float
    """The error of a stable float64 SVD, as a share of σ₁."""
    floor: float
    """The contract's floor for the type of the results, as a share of σ₁."""
    tail_tol: float
    """The relative error allowed in the variance that is left out."""

    @classmethod
    def of(
        cls,
        wanted: int | float | Literal["mle"],
        limit: int,
        dtype: DType,
        tol: float | None = None,
        whiten: bool = False,
        tail_tol: float = DERIVED_TOL,
    ) -> Goal:
        floor64 = max(50.0, 5.0 * math.sqrt(limit)) * EPS64
        tol = DEFAULT_TOL[dtype] if tol is None else tol
        floor = max(50.0 * EPS[dtype], floor64)
        return cls(wanted, limit, dtype, tol, whiten, floor64, floor, tail_tol)

    def needed(self, values: Host, total: float) -> int:
        """How many of the leading `values` must meet the contract."""
        if isinstance(self.wanted, float):
            wanted = count_for_share(shares_of(values, total).astype(self.dtype), self.wanted)
        else:
            wanted = self.limit if self.wanted == "mle" else self.wanted
        return max(1, min(wanted, self.limit, len(values)))

    def allowed(self, values: Host, noise_level: Host) -> Host:
        allowed = self.tol * values + self.floor * values[0]
        if self.whiten:
            # Whitening divides by σᵢ, so a floor that follows σ₁ would hide a large error.
            relative = max(self.tol, 2 * EPS[self.dtype]) * values + self.floor64 * values[0]
            allowed = np.where(values > noise_level, np.minimum(relative, allowed), allowed)
        return allowed


def shares_of(values: Host, total: float) -> Host:
    return values**2 / total if total > 0 else np.zeros_like(values)


def count_for_share(shares: Host, share: float) -> int:
    """The fewest components that explain more than `share`. One more than all, if none do."""
    if not shares.any():
        return 1
    return int(np.searchsorted(np.cumsum(shares), share, side="right")) + 1


class Noise(NamedTuple):
    """Rounding in a Gram matrix, as seen from each of its eigenvectors."""

    own: Host
    """The part of each eigenvalue's error that does not depend on the other eigenvalues."""
    shared: Host
    """The part that grows in a cluster: a run of eigenvalues within each other's errors."""
    is_dither: bool = False
    """Whether it is due to dither, the random noise that is added before rounding to integers."""

    def plus(self, other: Noise) -> Noise:
        return self._replace(own=self.own + other.own, shared=self.shared + other.shared)


class Estimate(NamedTuple):
    """Estimates of each component's errors, meant never to be too low."""

    error: Host
    """|computed σᵢ − σᵢ|."""
    spill: Host
    """gapᵢ · sine, the contract's measure of error for an axis, and for any cluster around it."""
    sine: Host

    @property
    def worst(self) -> Host:
        """The larger of the two errors, which the contract holds to the same limit."""
        return np.maximum(self.error, self.spill)

    def plus(self, other: Estimate) -> Estimate:
        return Estimate(self.error + other.error, self.spill + other.spill, self.sine + other.sine)


def eigh_rounding(size: int) -> float:
    """The error of a float64 symmetric eigensolver, relative to the largest eigenvalue."""
    return (12.0 + 0.75 * math.sqrt(size)) * EPS64


def cluster_errors(noise: Noise, absolute: float | Host, size: float) -> Host:
    """The error of each eigenvalue if all `size` of them form one cluster, leaving out dither."""
    return noise.own + absolute + max(2.0, math.sqrt(size) / 3) * noise.shared


def squared_errors(
    squares: Host, noise: Noise, absolute: float = 0.0, spectrum: tuple[Host, Host] | None = None
) -> Host:
    """Eᵢ, the error of each eigenvalue λᵢ. `absolute` is the eigensolver's part of it.

    Within a cluster of m values, random rounding adds up as √m. If `squares` are only the leading
    eigenvalues, `spectrum` approximates all of them, by falling values and how often each occurs.
    """
    alone = noise.own + absolute
    size = len(squares) if spectrum is None else spectrum[1].sum()
    # Dither errs with a deviation s of √(own · shared) / 3.25, and spreads m values by √(2m) s.
    dither = 0.44 * np.sqrt(noise.own * noise.shared) if noise.is_dither else 0.0
    errors = cluster_errors(noise, absolute, size) + math.sqrt(size) * dither
    if spectrum is None and not np.count_nonzero((squares - errors)[:-1] <= (squares + errors)[1:]):
        return alone + noise.shared
    values, multiplicities = spectrum or (squares, np.ones(len(squares)))
    rising, below = values[::-1], np.append(0.0, np.cumsum(multiplicities[::-1]))
    # Start from one cluster of all values and shrink it. Growing it would stop too early, since
    # rounding spreads a cluster wider than any one of its values would move alone.
    for _ in range(2):
        top = rising.searchsorted(squares + errors, "right")
        root = np.sqrt(below[top] - below[rising.searchsorted(squares - errors)])
        # GRAM_ROUNDING is sized for biased rounding, which at most doubles in a cluster. Random
        # rounding grows as √m without limit, but starts from under a third of that constant.
        grown = np.maximum(np.clip(root, 1, 2), root / 3) * noise.shared
        errors = alone + np.maximum(grown, root * dither)
    return errors


def from_squares(
    squares: Host, errors: Host, count: int, residuals: Host | None = None
) -> Estimate:
    """The estimate for eigenvalues λ with errors E, and residuals ‖Av − λv‖ if they are iterated.

    Rounding couples axes i and j by √(EᵢEⱼ), and turns them by that over |λᵢ − λⱼ|. The values past
    the first `count` matter too, since rounding can push a true component down among them.
    For a stack, each array has a second axis that counts the matrices, and sines are left out.
    """
    values = np.sqrt(squares)
    leading = values[:count]
    radius = errors if residuals is None else errors + residuals
    upper, lower = squares + radius, np.maximum(squares - radius, 0.0)
    upper, lower = _falling(upper)[:count], _falling(lower)[:count]
    error = np.maximum(np.sqrt(upper) - leading, leading - np.sqrt(lower))
    spill, sine = np.empty(leading.shape), np.empty(leading.shape)
    roots, divisors = np.sqrt(errors), values + TINY
    step = max(1, _CHUNK_CELLS // squares.size)
    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        gap = abs(squares[rows, None] - squares)
        coupling = roots[rows, None] * roots
        leak = np.minimum(gap, coupling) / (values[rows, None] + divisors)
        np.maximum.reduce(leak, axis=1, out=spill[rows])
        if squares.ndim > 1:
            continue
        if residuals is not None:
            coupling += residuals[rows, None]
        turn = coupling / gap
        # Where two intervals overlap, even the order is uncertain.
        turn[gap <= radius[rows, None] + radius] = 1.0
        turn.flat[start :: len(squares) + 1] = 0.0
        np.maximum.reduce(turn, axis=1, out=sine[rows])
    if residuals is not None:
        spill += residuals[:count] / (np.maximum(leading, np.sqrt(residuals[:count])) + TINY)
    return Estimate(error, spill, sine)


def _falling(values: Host) -> Host:
    """Sorted along the first axis, in place. Sorting each of many short columns would be slow."""
    if values.ndim == 1:
        values[::-1].sort()
    elif (unsorted := (values[:-1] < values[1:]).any(axis=0)).any():
        values[::-1, unsorted] = np.sort(values[:, unsorted], axis=0)
    return values


def from_perturbation(values: Host, size: float, count: int) -> Estimate:
    """The estimate for the exact SVD of a matrix that is within `size` of the true one."""
    steps = values[:-1] - values[1:]
    gap = np.minimum(np.append(np.inf, steps), np.append(steps, np.inf))[:count]
    sine = np.where(gap > 2 * size, size / (gap + TINY), 1.0)
    return Estimate(np.full(count, size), np.full(count, size), sine)
