"""Completing rows y that have gaps, under a normal distribution with the mean 0.

Below, m stands for the columns that a row misses and o for those that it has.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.base import Backend, Block
from longaxis.dtypes import F64, Array, Host


class Completion(NamedTuple):
    rows: Any
    """With the conditional means in the gaps."""
    counts: Array
    """How many gaps each row has."""
    log_determinants: Array
    """Of each row's Pₘₘ."""
    doubt: Any
    """The weighted sum of the conditional covariances, if it was asked for."""


def by_precision(block: Block, precision: Any, cells: int, *, doubt: bool = False) -> Completion:
    """With the precision P, the gaps have the mean −Pₘₘ⁻¹ Pₘₒ y and the covariance Pₘₘ⁻¹.

    No temporary array has many more than `cells` entries, or than the block.
    """
    backend, xp = block.backend, block.backend.xp
    if backend.fills_gaps:
        return Completion(*block.filled(precision, doubt=doubt))
    is_gap, values, counts = _gaps_of(block)
    width, flat, roots = values.shape[1], xp.reshape(precision, (-1,)), block.row_roots()
    total, columns = backend.zeros((width, width)), backend.asarray(np.arange(width))
    groups, found = list(_similar_rows(counts, width, cells)), []
    for group in groups:
        members = backend.asarray(group)
        rows = xp.take(values, members, axis=0)
        if not counts[group[-1]]:
            found.append((rows, backend.zeros((len(group),))))
            continue
        places, is_real = _places(backend, xp.take(is_gap, members, axis=0), counts[group])
        pairs = places[:, :, None] * width + places[:, None, :]
        systems = xp.reshape(xp.take(flat, xp.reshape(pairs, (-1,))), pairs.shape)
        identity = backend.asarray(np.eye(places.shape[1]))
        systems = xp.where(is_real[:, :, None] & is_real[:, None, :], systems, identity)
        inverse, logs = backend.inverse_factors(systems)
        # The square of this is Pₘₘ⁻¹, with each entry in the row and column of its gaps.
        chosen = (places[:, :, None] == columns) & is_real[:, :, None]
        spread = xp.matmul(inverse, xp.astype(chosen, xp.float64))
        pull = xp.matmul(spread, backend.matmul(rows, precision)[:, :, None])
        found.append((rows - xp.matmul(xp.matrix_transpose(pull), spread)[:, 0, :], logs))
        if doubt:
            spread = xp.reshape(spread * xp.take(roots, members)[:, None, None], (-1, width))
            total += backend.matmul(spread.T, spread)
    rows, logs = _in_order(backend, groups, found)
    return Completion(rows, backend.asarray(counts, F64), logs, total)


def by_factors(block: Block, factors: Any, cells: int, signs: Any = None) -> tuple[Any, Any, Any]:
    """The filled rows and their scores t, for the covariance I + Wᵀ S W with k x d factors W.

        M = S + Wₒ Wₒᵀ,    t = M⁻¹ Wₒ y,    and the gaps have the mean Wₘᵀ t.

    S is I, or else the diagonal of `signs`. With those, each row's log |det M| comes third.
    """
    backend, xp, (count, width) = block.backend, block.backend.xp, factors.shape
    is_gap, values, counts = _gaps_of(block)
    own = backend.asarray(np.eye(count))
    own = own if signs is None else own * signs
    is_definite = signs is None or bool(xp.all(signs > 0))
    whole, sides = backend.matmul(factors, factors.T), backend.matmul(values, factors.T)
    groups, found = list(_similar_rows(counts, count, cells, least=count)), []
    for group in groups:
        members = backend.asarray(group)
        # Wₒ Wₒᵀ is summed over the observed columns, or taken from W Wᵀ, whichever is shorter.
        is_sparse = 2 * counts[group[-1]] > width
        chosen, lengths = xp.take(is_gap, members, axis=0), counts[group]
        places, is_real = _places(
            backend, *((~chosen, width - lengths) if is_sparse else (chosen, lengths))
        )
        part = xp.take(factors.T, xp.reshape(places, (-1,)), axis=0)
        part = xp.reshape(part, (*places.shape, count)) * xp.astype(is_real, xp.float64)[:, :, None]
        systems = xp.matmul(xp.matrix_transpose(part), part)
        systems = (systems if is_sparse else whole - systems) + own
        stack, own_sides = backend.stack(systems), xp.take(sides, members, axis=0)
        found.append(stack.solve(own_sides, is_definite=is_definite, logs=signs is not None))
    scores, *logs = _in_order(backend, groups, found)
    rows = xp.where(is_gap, backend.matmul(scores, factors), values)
    return rows, scores, logs[0] if logs else None


def _gaps_of(block: Block) -> tuple[Any, Any, Host]:
    """Where the gaps are, the rows with 0 there, and how many each row has."""
    xp, rows = block.backend.xp, block.dense()
    is_gap = xp.isnan(rows)
    counts = block.backend.to_host(xp.sum(xp.astype(is_gap, xp.int32), axis=1))
    return is_gap, xp.where(is_gap, 0.0, rows), counts.astype(np.int64)


def _similar_rows(counts: Host, per_gap: int, cells: int, least: int = 1) -> Iterator[Host]:
    """Groups of rows whose counts rise and at most double, so that little is spent on padding."""
    order = np.argsort(counts, kind="stable")
    rising, start = counts[order], 0
    while start < len(order):
        stop = int(rising.searchsorted(2 * rising[start], "right"))
        stop = min(stop, start + max(1, cells // (per_gap * max(least, rising[stop - 1]))))
        yield order[start:stop]
        start = stop


def _places(backend: Backend, chosen: Any, counts: Host) -> tuple[Any, Any]:
    """Each row's chosen columns, padded to one length, and which of those are no padding."""
    xp = backend.xp
    steps: Any = backend.asarray(np.arange(max(1, counts.max())))
    columns = xp.concat([xp.nonzero(chosen)[1], steps[:1]])
    is_real = steps < backend.asarray(counts)[:, None]
    starts = backend.asarray(np.cumsum(counts) - counts)
    at = xp.where(is_real, starts[:, None] + steps, columns.shape[0] - 1)
    return xp.reshape(xp.take(columns, xp.reshape(at, (-1,))), at.shape), is_real


def _in_order(backend: Backend, groups: list[Host], found: list[Any]) -> list[Any]:
    xp, order = backend.xp, backend.asarray(np.argsort(np.concatenate(groups)))
    return [xp.take(xp.concat(parts), order, axis=0) for parts in zip(*found, strict=True)]
