"""The middle and the spread of each column, from rows that may hold outliers and ties."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.base import Backend, Block
from longaxis.backends.centring import Centring
from longaxis.backends.libraries import to_host
from longaxis.dtypes import Host, Parts
from longaxis.matrix import passes
from longaxis.matrix.columns import is_rounding
from longaxis.runners.job import Pass
from longaxis.tables.table import Table

_FEW_ENTRIES = 20


class Typical(NamedTuple):
    median: Host
    spread: Host
    """The median distance from the median, among the entries that differ from it.

    Without ties this is the MAD. For a dummy, whose MAD is 0, it is 1. For a constant it is 0.
    """
    tied: Host
    """The share of the entries that equal the median."""
    is_rare: Host
    """Whether only a few of a column's entries differ from its median."""

    @classmethod
    def of(cls, rows: Host, eps: float | Host) -> Typical:
        """`eps` is the machine epsilon of the type in which the rows were stored."""
        # Sorting puts the gaps last, and is faster than NumPy's medians.
        columns, each = np.sort(np.ascontiguousarray(rows.T), axis=1), np.arange(rows.shape[1])
        seen = np.maximum(np.count_nonzero(~np.isnan(columns), axis=1), 1)
        median = np.nan_to_num(columns[each, (seen - 1) // 2])
        distances = np.sort(np.abs(columns - median[:, None]), axis=1)
        ties = np.count_nonzero(distances == 0, axis=1)
        # A rare column's median distance can be tiny by chance, so its spread is the largest one.
        is_rare = seen - ties < np.minimum(ties, _FEW_ENTRIES)
        spread = np.nan_to_num(distances[each, np.where(is_rare, seen - 1, (ties + seen - 1) // 2)])
        spread[is_rounding(spread / 2, median, eps)] = 0.0
        return cls(median, spread, ties / seen, is_rare & (spread > 0))

    def with_all_rows(self, table: Table, counts: Host) -> Typical:
        """A sample can miss all the large entries of a rare column, so this pass measures them."""
        centring = Centring(self.median if self.median.any() else None, roots=np.sqrt(counts))
        squares = to_host(table.fold(passes.moments()._replace(centring=centring))[1])
        sizes = np.sqrt(squares / (counts.sum() * (1 - self.tied)))
        is_measured = self.is_rare & np.isfinite(sizes)
        return self._replace(spread=np.maximum(self.spread, np.where(is_measured, sizes, 0.0)))


def draw(counts: Host, most: int, seed: int) -> Host:
    """The numbers of up to `most` rows, in order, where row i stands for `counts[i]` rows.

    One comes from each of `most` equal stretches, so neither a run of outliers nor a periodic
    fault gets much more than its share.
    """
    ends = np.cumsum(counts, dtype=float)
    if ends[-1] <= most:
        return np.repeat(np.arange(len(counts)), counts.astype(np.intp))
    places = (np.arange(most) + np.random.default_rng(seed).random(most)) / most
    return np.searchsorted(ends, places * ends[-1], side="right")


def read_rows(table: Table, numbers: Host) -> Host:
    """Those rows as float64, in one pass."""
    distinct, repeats = np.unique(numbers, return_counts=True)
    is_wanted = np.zeros((table.shape[0], 1), bool)
    is_wanted[distinct] = True
    job = Pass(_wanted_rows, form="dense", merge=_joined, beside=is_wanted, label="sampling")
    return np.repeat(to_host(table.fold(job)[0]), repeats, axis=0)


def _wanted_rows(block: Block, is_wanted: Any) -> Parts:
    return (block.dense()[is_wanted[:, 0] > 0],)


def _joined(backend: Backend, earlier: Parts, later: Parts) -> Parts:
    return (backend.xp.concat([earlier[0], later[0]]),)
