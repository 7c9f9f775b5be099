"""Filling gaps from the precision P: they have the mean −Pₘₘ⁻¹ Pₘₒ y, and the covariance Pₘₘ⁻¹.

Those systems are too small to fill a vector, so each lane takes one row's. Rows are sorted by
their number of gaps, which keeps the lanes' systems of about one size.
"""

import numpy as np

from longaxis.backends.compiled.jit import launch, lean_kernel, subroutine
from longaxis.backends.compiled.packing import Array, Rows, aligned, round_up
from longaxis.backends.compiled.simd import (
    VECTOR_BYTES,
    broadcast,
    fma,
    keep_loop,
    lanes,
    load,
    load_first,
    store,
    store_first,
    sum_lanes,
    zeros,
)

_LANES = VECTOR_BYTES // 8
_SORTED_TOGETHER = 256
"""So many rows stay in the cache between the search for their gaps and the filling."""


def fill(rows: Rows, precision: Array, *, doubt: bool) -> tuple[Array, Array, Array, Array]:
    """The filled rows, each one's count of gaps and log det Pₘₘ, and if asked Σ weight · Pₘₘ⁻¹."""
    raw, shift, _, scale, roots = rows
    (height, width), pitch = raw.shape, round_up(raw.shape[1], _LANES)

    def padded(values: Array | float, lines: int = 1) -> Array:
        items = aligned(lines * pitch, np.float64, np.zeros)
        items.reshape(lines, pitch)[:, :width] = values
        return items

    out, total = aligned(height * pitch, np.float64, np.empty), padded(0.0, width)
    counts, logs = np.empty(height, np.int64), np.zeros(height)
    roots = np.ones(height) if roots is None else np.ascontiguousarray(roots, np.float64)
    source = (padded(0.0 if shift is None else shift), padded(1.0 if scale is None else scale))
    together = min(height, _SORTED_TOGETHER)
    scratch = (
        np.empty(together * pitch + 1, np.uint32),
        np.empty(together, np.int64),
        np.empty(width + 2, np.int64),
        aligned((width + 1) * (width + 2) // 2 * _LANES, np.float64, np.empty),
        aligned((width + 2) * _LANES, np.float64, np.empty),
    )
    results = (out, counts, logs, total)
    launch(_fill, raw.dtype, raw, *source, roots, padded(precision, width), doubt, results, scratch)
    lower = total.reshape(width, pitch)[:, :width]
    whole = lower + np.tril(lower, -1).T
    return out.reshape(height, pitch)[:, :width], counts.astype(np.float64), logs, whole


@lean_kernel
def _fill(
    raw: Array,
    shift: Array,
    scale: Array,
    roots: Array,
    precision: Array,
    doubt: bool,
    results: tuple[Array, Array, Array, Array],
    scratch: tuple[Array, Array, Array, Array, Array],
) -> None:
    out, counts, logs, total = results
    places, order, starts, systems, column = scratch
    (height, width), pitch, side = raw.shape, len(shift), lanes(out)
    for first in range(0, height, len(order)):
        length = min(len(order), height - first)
        starts[:] = 0
        for row in range(first, first + length):
            line, root = out[row * pitch : (row + 1) * pitch], broadcast(roots[row], out)
            for j in range(0, pitch, side):
                centred = load_first(raw, (row, j), width - j, out) - load(shift, j)
                store(line, j, centred * load(scale, j) * root)
            counts[row] = _take_gaps(line, places[(row - first) * pitch :])
            starts[counts[row] + 1] += 1
        complete = starts[1]
        for count in range(width):
            starts[count + 1] += starts[count]
        for row in range(first, first + length):
            order[starts[counts[row]]] = row
            starts[counts[row]] += 1
        for group in range(complete, length, side):
            members = order[group : min(group + side, length)]
            size = counts[members[-1]]
            if len(members) < side or counts[members[0]] < size:
                _make_identity(systems, size)
            for lane, row in enumerate(members):
                gaps = places[(row - first) * pitch :][: counts[row]]
                _gather(systems[lane:], size, precision, gaps, out[row * pitch :][:pitch])
            _sweep(systems, size, column, logs, members)
            for lane, row in enumerate(members):
                gaps, weight = places[(row - first) * pitch :][: counts[row]], roots[row] ** 2
                line = out[row * pitch :][:pitch]
                _scatter(systems[lane:], size, total, weight if doubt else 0.0, gaps, line)


@subroutine
def _take_gaps(line: Array, places: Array) -> int:
    """Without a branch, which the processor would guess wrong at every gap."""
    count = np.uint64(0)
    for j in range(len(line)):
        places[count] = j
        count += np.uint64(line[j] != line[j])
    for gap in places[:count]:
        line[gap] = 0.0
    return np.int64(count)  # type: ignore[return-value]


# A system is its lower triangle, row after row, with the right-hand side as one more row. Each of
# its entries is a vector.


@subroutine
def _make_identity(systems: Array, size: int) -> None:
    at = 0
    for i in range(size + 1):
        for j in range(i + 1):
            store(systems, at, broadcast(1.0 if i == j else 0.0, systems))
            at += lanes(systems)


@subroutine
def _gather(system: Array, size: int, precision: Array, gaps: Array, line: Array) -> None:
    at, pitch, side = np.uint64(0), len(line), lanes(system)
    last = size * (size + 1) // 2 * side
    for i in range(len(gaps)):
        row = precision[gaps[i] * pitch :]
        product = zeros(line)
        for j in range(0, pitch, side):
            keep_loop()
            product = fma(load(row, j), load(line, j), product)
        system[np.uint64(last + i * side)] = sum_lanes(product)
        for j in range(i + 1):
            keep_loop()
            system[at] = row[gaps[j]]
            at += np.uint64(side)


@subroutine
def _sweep(systems: Array, size: int, column: Array, logs: Array, members: Array) -> None:
    """The sweep operator on every pivot: A becomes −A⁻¹, and the last row b becomes A⁻¹b."""
    side = lanes(systems)
    spare, determinants = (size + 1) * side, broadcast(1.0, systems)
    for pivot in range(size):
        own = pivot * (pivot + 1) // 2
        # With the pivot's own row and column at zero, one update does for every entry.
        for i in range(size + 1):
            at = (own + i if i <= pivot else i * (i + 1) // 2 + pivot) * side
            store(column, i * side, load(systems, at))
            store(systems, at, zeros(systems))
        diagonal = column[pivot * side :]
        determinants = determinants * load(diagonal, 0)
        for lane in range(side):
            column[spare + lane] = -1.0 / diagonal[lane]
        store(diagonal, 0, broadcast(-1.0, systems))
        at, reciprocal = 0, load(column, spare)
        for i in range(size + 1):
            factor = load(column, i * side) * reciprocal
            for j in range(min(i + 1, size)):
                keep_loop()
                store(systems, at, fma(factor, load(column, j * side), load(systems, at)))
                at += side
        # Before the product can underflow.
        if pivot % 16 == 15 or pivot == size - 1:
            store_first(column, spare, side, determinants)
            for lane, row in enumerate(members):
                logs[row] += np.log(column[spare + lane])
            determinants = broadcast(1.0, systems)


@subroutine
def _scatter(
    system: Array, size: int, total: Array, weight: float, gaps: Array, line: Array
) -> None:
    at, pitch, side = np.uint64(0), len(line), lanes(system)
    last = size * (size + 1) // 2 * side
    for i in range(len(gaps)):
        line[gaps[i]] = -system[np.uint64(last + i * side)]
        row = total[gaps[i] * pitch :]
        for j in range(i + 1 if weight else 0):
            keep_loop()
            row[gaps[j]] -= weight * system[at]
            at += np.uint64(side)
