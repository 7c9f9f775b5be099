"""The Gram matrix of sparse rows, and its cost. `cpu_kernels/sparse_gram.py` gives the method."""

from __future__ import annotations

import numpy as np

from longaxis.backends.compiled.buffers import aligned_zeros
from longaxis.backends.compiled.library import run
from longaxis.backends.compiled.records import ENTRIES_AHEAD, PANEL_ROWS, PANEL_WIDTH, Array, Lists
from longaxis.backends.compiled.sparse_thin import SparseRows, moments

_SAMPLE = 2**16
_WIDEST_CACHED = 2500


def gram(rows: SparseRows, row_weights: Array | None = None) -> tuple[Array, Array]:
    """YᵀY and row_weightsᵀY. No weights means ones. The rows may be any number."""
    rows = rows.as_read()
    _, order, frequent = _plan(rows)
    order[frequent:].sort()
    rank, width, starts, height = np.argsort(order), rows.width, rows.starts, len(rows.starts) - 1
    square, strips = (
        aligned_zeros(width, width),
        aligned_zeros(-(-frequent // PANEL_WIDTH) * width, PANEL_WIDTH),
    )
    # A chunk has few enough entries to stay in cache, but enough to repay its sweep of `square`.
    slabs = max(2**19, width**2 // 4) * height // max(1, int(starts[-1] - starts[0])) // PANEL_ROWS
    chunk = PANEL_ROWS * min(slabs + 1, 128)
    most = int(np.diff(starts[:-1:chunk], append=starts[-1]).max(initial=0)) + ENTRIES_AHEAD
    places, values = np.zeros((2, most), np.int32), np.empty((2, most))
    for top in range(0, height, chunk):
        count = min(chunk, height - top)
        heads = np.zeros((-(-count // PANEL_ROWS), width + 2), np.int64)
        columns = Lists(heads, places[0], values[0])
        rare = Lists(np.zeros(chunk, np.int64), places[1], values[1])
        is_short = rows.run("regroup", top, count, rank, frequent, columns, rare)
        if frequent:
            # Panels are bound by the cache's bandwidth, so values that fit are held as float32.
            panel = aligned_zeros(PANEL_ROWS, PANEL_WIDTH, np.float32 if is_short else np.float64)
            run("add_panels", (panel.dtype,), columns, frequent, panel, strips)
        run(
            "add_pairs",
            (),
            columns,
            rare,
            rare.heads.copy(),
            order,
            frequent,
            np.zeros(width),
            square,
        )
    run("assemble", (), strips, order, frequent, square)
    return square, moments(rows, row_weights)[0]


def gram_nanoseconds(rows: SparseRows) -> float:
    """About how long `gram` takes on one core. It reads `starts` and a sample of `indices`."""
    # Scattered updates take up to twice as long once the matrix is far larger than the cache.
    return _plan(rows)[0] * min(max(rows.width / _WIDEST_CACHED, 1.0), 2.0)


def _plan(rows: SparseRows) -> tuple[float, Array, int]:
    """The least cost, the columns by falling frequency, and how many go into panels for it."""
    first, last, width = int(rows.starts[0]), int(rows.starts[-1]), rows.width
    entries, lengths = last - first, np.diff(rows.starts).astype(np.float64)
    # An odd stride, so that it does not keep step with rows of equal length.
    sample = rows.indices[first : last : entries // _SAMPLE | 1]
    counts = np.bincount(sample, minlength=width)
    order = np.argsort(-counts, kind="stable")
    # For each number of panels, the share of the entries and the columns that lie outside them.
    share = np.append(np.cumsum(counts[order[::-1]])[::-1][::PANEL_WIDTH], 0) / max(len(sample), 1)
    columns = np.append(np.arange(width, 0, -PANEL_WIDTH), 0)
    next_panel = 2.8 * entries * share + (12 * columns / PANEL_ROWS + 4) * len(lengths)
    pairs = 0.25 * np.square(lengths).sum() * share**2 + 16 * entries * share
    costs = np.cumsum(next_panel) - next_panel + pairs + 7 * entries + 2 * width**2
    panels = int(costs.argmin())
    return float(costs[panels]), order, min(panels * PANEL_WIDTH, width)
