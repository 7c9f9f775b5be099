"""Saying where data is missing or infinite, and what to do about it."""

from __future__ import annotations

import numpy as np

from longaxis.backends.base import Block
from longaxis.backends.libraries import to_host
from longaxis.dtypes import Host, Parts
from longaxis.runners.dask import DaskRunner
from longaxis.runners.job import Pass
from longaxis.tables.layout import Layout
from longaxis.tables.table import Table

_LISTED = 5


class GapError(ValueError):
    """The data holds NaN or infinity."""


def refuse_gaps(table: Table) -> None:
    """Raise if the table holds NaN or infinity. It costs a pass, so call it only on suspicion."""
    nan, inf, empty_rows = map(to_host, table.fold(Pass(_count_gaps, label="checking")))
    found = [(kind, int(n)) for kind, n in (("NaN", nan.sum()), ("infinity", inf.sum())) if n]
    if found:
        what = " and ".join(f"{kind} in {_counted(n, 'entry', 'entries')}" for kind, n in found)
        where = describe_gaps(nan + inf, int(empty_rows[0]), table.shape[0], table.layout)
        raise GapError(f"X contains {what}: {where}")


def refuse_infinity(table: Table) -> None:
    """Raise if the table holds infinity. This is for callers that fill in NaN."""
    counts = to_host(table.fold(Pass(_count_gaps, label="checking"))[1])
    if counts.any():
        raise ValueError(
            f"X contains infinity in {_counted(counts.sum(), 'entry', 'entries')} (in column "
            f"{_list(counts > 0, table.layout)}). Replace it with NaN if it stands for a gap."
        )


def has_gaps(table: Table) -> bool:
    """Whether the table holds NaN. Integers cannot, and for floats the cheap checks go first."""
    if not np.any(table.stored_eps) or not table.shape[0]:
        return False
    sample = table.sample()
    if sample is not None and np.isnan(sample.values).any():
        return True
    # Sums are the cheapest pass, but infinities and overflow can make them NaN too.
    (sums,) = table.fold(Pass(_sums, fusible=True, label="checking"))
    if np.isfinite(to_host(sums)).all():
        return False
    return bool(to_host(table.fold(Pass(_count_gaps, label="checking"))[0]).any())


def may_have_gaps(table: Table) -> bool:
    """Like `has_gaps`, but a Dask array of floats is assumed to have some, and is not computed."""
    return table.stored.eps > 0 if isinstance(table.runner, DaskRunner) else has_gaps(table)


def describe_gaps(per_column: Host, empty_rows: int, rows: int, layout: Layout) -> str:
    """The end of an error message, with a remedy each for empty columns, rows and other gaps."""
    if empty_rows == rows:
        return f"all of its {_counted(rows, 'row')} are empty. Check how the data was loaded."
    empty = per_column == rows
    scattered = np.where(empty, 0, per_column - empty_rows)
    findings, remedies = [], []
    if empty.any() and rows > 1:
        findings.append(f"{_counted(int(empty.sum()), 'empty column')} ({_list(empty, layout)})")
        remedies.append("drop the empty columns, or mask them with numpy.ma")
    elif empty.any():
        scattered = per_column
    if empty_rows:
        findings.append(_counted(empty_rows, "empty row"))
        remedies.append("drop the empty rows")
    if scattered.any():
        gaps = _counted(int(scattered.sum()), "scattered gap")
        findings.append(f"{gaps} (in column {_list(scattered > 0, layout)})")
        remedies.append("fill in the gaps with PCA(missing='impute'), or drop their rows")
    return f"{', '.join(findings)}. To go on, {'; '.join(remedies)}."


def _sums(block: Block) -> Parts:
    return block.moments()[:1]


def _count_gaps(block: Block) -> Parts:
    xp = block.backend.xp
    per_row = block.mapped(lambda values: ~xp.isfinite(values)).transposed().sums()
    empty_rows = xp.sum(xp.astype(per_row == block.array.shape[1], xp.float64), keepdims=True)
    return block.mapped(xp.isnan).sums(), block.mapped(xp.isinf).sums(), empty_rows


def _counted(count: float, one: str, several: str | None = None) -> str:
    return f"{int(count):,} {one if count == 1 else several or one + 's'}"


def _list(chosen: Host, layout: Layout) -> str:
    columns = np.flatnonzero(chosen)
    shown = [layout.name(i) for i in columns[:_LISTED].tolist()]
    return ", ".join(shown) + (", ..." if len(columns) > _LISTED else "")
