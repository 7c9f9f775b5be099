"""Completing rows that have gaps, under a normal distribution of covariance C = I + Wᵀ S W.

W is k x d, and S is a diagonal of signs. With Wₒ the columns that a row y has observed,

    M = S + Wₒ Wₒᵀ,    t = M⁻¹ Wₒ y

its gaps have the mean Wₘᵀ t and the covariance I + Wₘᵀ M⁻¹ Wₘ.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from longaxis.backends.blocks import Block
from longaxis.dtypes import Array


class Covariance(NamedTuple):
    factors: Array
    signs: Array
    precision: Array | None
    """C⁻¹, for a backend that solves for each row's gaps, and not for its k scores."""
    log_determinant: Array


class Completion(NamedTuple):
    rows: Array
    """With the conditional means in the gaps."""
    gaps: Array
    """How many each row has."""
    log_determinants: Array
    """Of the covariance of each row's observed entries."""
    squares: Array | None
    """yᵀ C⁻¹ y of each row. None if it was found from the precision, where it is not free."""
    doubt: Array | None
    """The weighted sum of the conditional covariances, times the basis if there is one."""
    variances: Array | None
    """The diagonal of that sum."""


def complete(
    block: Block, normal: Covariance, cells: int, basis: Array | None = None, *, doubt: bool = False
) -> Completion:
    """No temporary array has many more than `cells` entries, or than the block."""
    backend, xp = block.backend, block.backend.xp
    if normal.precision is not None and backend.fills_gaps:
        rows, gaps, logs, total = block.filled(normal.precision, doubt=doubt)  # type: ignore[attr-defined]
        return Completion(rows, gaps, logs + normal.log_determinant, None, total, total.diagonal())
    rows, roots, factors = block.dense(), block.row_roots(), normal.factors
    (length, width), step = rows.shape, max(1, cells // (factors.shape[0] * rows.shape[1]))
    total = backend.zeros((width, width if basis is None else basis.shape[1])) if doubt else None
    variances, parts = backend.zeros((width,)), []
    identity = xp.abs(normal.signs)
    for start in range(0, length, step):
        span = slice(start, min(start + step, length))
        is_gap = xp.isnan(rows[span, :])
        gaps, values = xp.astype(is_gap, xp.float64), xp.where(is_gap, 0.0, rows[span, :])
        seen: Any = (1.0 - gaps)[:, None, :] * factors
        small = backend.matmul(xp.reshape(seen, (-1, width)), factors.T)
        small = xp.reshape(small, (*seen.shape[:2], -1)) + normal.signs
        sides = backend.matmul(values, factors.T)[:, :, None]
        # Solved, since a product with the inverse would square the condition of a sparse row.
        if doubt:
            sides = xp.concat([sides, xp.broadcast_to(identity, small.shape)], axis=2)
        solved = xp.linalg.solve(small, sides)
        scores = solved[:, :, 0]
        rebuilt = backend.matmul(scores, factors)
        filled = xp.where(is_gap, rebuilt, values)
        squares = backend.row_squares(filled - rebuilt)
        squares += xp.sum((scores @ normal.signs) * scores, axis=1)
        parts.append((filled, xp.sum(gaps, axis=1), xp.linalg.slogdet(small)[1], squares))
        if total is not None:
            weights, unseen = roots[span] * roots[span], factors - seen
            spread = xp.matmul(solved[:, :, 1:] * weights[:, None, None], unseen)
            unseen, spread = xp.reshape(unseen, (-1, width)), xp.reshape(spread, (-1, width))
            total += backend.cross(
                unseen, spread if basis is None else backend.matmul(spread, basis)
            )
            noise = backend.cross(weights[:, None], gaps)[0, :]
            own = xp.eye(width, device=backend.device, dtype=xp.float64) if basis is None else basis
            total += noise[:, None] * own
            variances += noise + xp.sum(unseen * spread, axis=0)
    rows, counts, logs, squares = (xp.concat(each) for each in zip(*parts, strict=True))
    return Completion(rows, counts, logs, squares, total, variances)
