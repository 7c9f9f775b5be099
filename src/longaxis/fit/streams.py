"""Fits that see each row once. Adding to a stream gives a new one, and leaves the old.

A stream cannot be read twice, so it escalates batch by batch. A batch joins the running Gram
matrix only while the accumulated rounding N stays small in every direction, N ≼ tol · G. Later
rows only add to G, so that still holds at the end, for any number of components. Other batches go
through a QR, and their factors merge as a balanced tree.

Batches on a card leave their digests there, until the stream is solved or saved.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from longaxis.accuracy import Goal
from longaxis.backends.base import Backend
from longaxis.backends.cpu import NUMPY
from longaxis.backends.host import host_backend
from longaxis.dtypes import EPS, F32, DType, Host
from longaxis.fit import engine, planner
from longaxis.fit.ladder import climb
from longaxis.matrix.columns import Columns
from longaxis.matrix.digest import Digest
from longaxis.matrix.digested import digested
from longaxis.matrix.matrix import Matrix
from longaxis.matrix.survey import Data
from longaxis.matrix.tall import TallMatrix
from longaxis.matrix.weights import Weights, read_weights
from longaxis.model.fitted import Settings, Stream
from longaxis.model.record import Model
from longaxis.precisions.precision import Precision
from longaxis.runners.runner import Resources
from longaxis.solvers.covariance import Covariance
from longaxis.solvers.full import Full
from longaxis.tables.gap_checks import refuse_gaps
from longaxis.tables.intake import open_table
from longaxis.tables.layout import Layout
from longaxis.tables.table import Request, Table

_LEAST_BLOCK = 256
_HEADROOM = 1.25
"""A Gram matrix is first checked with this much more noise, so the next batches need no check."""
_RETRY_EVERY = 8
"""After a batch needs a dearer step, this many take it at once."""
_SHARE_OF_TOL = 0.9
_EXACT_INTEGERS = 2.0**53
_ON_HOST = Request(Resources())


def begun(table: Table, weights: Weights, center: bool, digest: Digest | None = None) -> Stream:
    """A stream of these rows, with their digest if there is one already."""
    width, output = table.layout.width, table.stored.output
    stream = Stream(width, center, output, table.stored_eps, table.device, weights.totals)
    if digest is None:
        return stream
    digest = digest.on(NUMPY)
    return stream._replace(gram=digest) if digest.is_gram else stream._replace(factors=(digest,))


def add(stream: Stream, table: Table, weights: Weights, settings: Settings) -> Stream:
    rows = table.shape[0]
    if rows == 0:
        return stream
    stream = _counting(stream, begun(table, weights, stream.center), keep_output=True)
    values = table.rows_on_host() if rows < _block_rows(stream) else None
    if values is not None and not np.isfinite(values).all():
        refuse_gaps(table)
    if weights.totals.weight == 0:
        return stream
    if values is None or (table.stored.beyond_float64 and not _are_exact(table, values)):
        return _digest(stream, table, weights, settings)
    counts = weights.root_of_each_row() ** 2 * weights.unit
    return _with_waiting(stream, (np.column_stack([counts, values]),), rows, settings)


def merge(first: Stream, second: Stream, settings: Settings) -> Stream:
    stream, second = _counting(_on_host(first), second, keep_output=False), _on_host(second)
    backend, gram = host_backend(), second.gram
    if gram is not None:
        stream = _with_gram(stream, gram, settings, backend) or _with_factor(stream, gram, backend)
    for factor in second.factors:
        stream = _with_factor(stream, factor, backend)
    return _with_waiting(stream, second.waiting, second.waiting_rows, settings)


def flushed(stream: Stream, settings: Settings) -> Stream:
    """On the host, with no rows left waiting."""
    stream = _on_host(stream)
    if not stream.waiting:
        return stream
    rows = np.concatenate(stream.waiting)
    weights = read_weights(None if (rows[:, 0] == 1).all() else rows[:, 0], len(rows))
    with open_table(rows[:, 1:], _ON_HOST) as table:
        return _digest(stream._replace(waiting=(), waiting_rows=0), table, weights, settings)


@np.errstate(all="ignore")
def as_one_factor(stream: Stream, settings: Settings, backend: Backend = NUMPY) -> Digest:
    """One factor for all the rows."""
    stream = flushed(stream, settings)
    digests = [*stream.factors[::-1], *([] if stream.gram is None else [stream.gram])]
    return reduce(lambda a, b: a.merged(b, backend), (d.as_factor(backend) for d in digests))


def solve(stream: Stream, layout: Layout, settings: Settings, lead: str | None = None) -> Model:
    """The engine runs on the stream's factor as if it were the data. `lead` opens the reason."""
    engine.require_two_rows(stream.totals)
    goal = engine.set_goal(settings, stream.totals, layout, stream.output)
    with _ON_HOST.runner((stream.width, stream.width)) as runner:
        whole = as_one_factor(stream, settings, runner.backend)
        columns = Columns(
            whole.mean,
            whole.mean_low,
            whole.squares,
            unit=whole.unit,
            totals=stream.totals,
            weight_unit=1.0,
            stored_eps=stream.stored_eps,
            scale=settings.scale,
            column_weight=settings.column_weight,
        )
        model, _ = engine.decompose(digested(whole, columns, layout, runner), goal, settings)
    reason = lead or f"{stream.totals.rows:,} rows were digested as they came. On the digest, "
    report = replace(
        model.report, device=stream.device, passes=1, reason=reason + model.report.reason
    )
    return model._replace(report=report)


class _Attempt(NamedTuple):
    stream: Stream | None
    """None if the digest was too rough."""
    matrix: Matrix
    precision: Precision
    gave_up: bool = False

    @property
    def accepted(self) -> bool:
        return self.stream is not None


def _digest(stream: Stream, table: Table, weights: Weights, settings: Settings) -> Stream:
    # With any scaling every column matters, however small it is beside the others.
    is_scaled = settings.scale is not False or settings.column_weight is not None
    matrix = TallMatrix(Data(table, weights, stream.center, is_scaled))
    steps = planner.plan_digest(planner.describe(matrix, _goal(stream, settings), settings.seed))

    def take(step: Covariance | Full, previous: _Attempt | None) -> _Attempt:
        read = step.read(matrix if previous is None else previous.matrix)
        assert read.digest is not None
        digest = read.digest()
        backend = host_backend() if isinstance(digest.matrix, np.ndarray) else table.backend
        if digest.is_gram:
            joined = _with_gram(stream, digest, settings, backend)
        else:
            joined = _with_factor(stream, digest, backend)
        return _Attempt(joined, read.view.matrix, read.view.survey.precision)

    attempts = climb(steps[min(stream.skipped, len(steps) - 1) :], take)
    joined = attempts[-1].stream
    assert joined is not None
    if stream.retry_in:
        return joined._replace(
            retry_in=stream.retry_in - 1, skipped=stream.skipped * (stream.retry_in > 1)
        )
    # The first batch alone is the worst conditioned, so it sets no precedent.
    skipped = len(attempts) - 1 if stream.gram or stream.factors else 0
    return joined._replace(skipped=skipped, retry_in=_RETRY_EVERY * bool(skipped))


def holds_contract(stream: Stream, settings: Settings) -> bool:
    """Whether the stream's Gram matrix is accurate enough for any number of components."""
    assert stream.gram is not None
    return _checked(stream, stream.gram, settings, host_backend()) is not None


def _goal(stream: Stream, settings: Settings) -> Goal:
    dtype: DType = settings.dtype or stream.output
    return Goal.of(stream.width, stream.width, dtype, settings.tol, settings.whiten)


def _on_host(stream: Stream) -> Stream:
    factors = tuple(factor.on(NUMPY) for factor in stream.factors)
    return stream._replace(gram=stream.gram and stream.gram.on(NUMPY), factors=factors)


def _block_rows(stream: Stream) -> int:
    return max(_LEAST_BLOCK, 2 * stream.width)


def _counting(stream: Stream, other: Stream, *, keep_output: bool) -> Stream:
    """With the other's rows counted in. The type of the results cannot rise after the first."""
    outputs = [each.output for each in (stream, other) if each.totals.rows] or [F32]
    totals = stream.totals.plus(other.totals)
    share = other.totals.weight / (totals.weight or 1.0)
    # A few coarsely stored rows do not make noise of all the others.
    eps = ((1 - share) * stream.stored_eps**2 + share * other.stored_eps**2) ** 0.5
    output = outputs[0] if keep_output else min(outputs)
    return stream._replace(output=output, stored_eps=eps, device=other.device, totals=totals)


def _with_waiting(
    stream: Stream, batches: tuple[Host, ...], rows: int, settings: Settings
) -> Stream:
    stream = stream._replace(
        waiting=stream.waiting + batches, waiting_rows=stream.waiting_rows + rows
    )
    return flushed(stream, settings) if stream.waiting_rows >= _block_rows(stream) else stream


@np.errstate(all="ignore")
def _with_gram(
    stream: Stream, digest: Digest, settings: Settings, backend: Backend
) -> Stream | None:
    if stream.gram is not None:
        joined, cleared = stream.gram.merged(digest, backend), stream.cleared
        if cleared is not None and joined.unit is None and (joined.noise <= cleared).all():
            return stream._replace(gram=joined)
        if checked := _checked(stream, joined, settings, backend):
            return checked
    # On its own it may pass, if the fault lay with the rows before or with a jump in the mean.
    checked = _checked(stream, digest, settings, backend)
    return _with_factor(checked, stream.gram, backend) if checked and stream.gram else checked


def _checked(stream: Stream, digest: Digest, settings: Settings, backend: Backend) -> Stream | None:
    goal, live = _goal(stream, settings), np.flatnonzero(digest.noise)
    gram, places = digest.matrix, backend.asarray(live)
    gram = gram if len(live) == stream.width else gram[places[:, None], places]
    diagonal = backend.xp.arange(len(live))
    # Rounding under half of what the results' own type counts as noise does no harm.
    harmless = (2 * EPS[goal.dtype]) ** 2 * digest.squares * (not goal.whiten)
    for headroom in (_HEADROOM, 1.0):
        slack = gram * (_SHARE_OF_TOL * goal.tol)
        slack[diagonal, diagonal] += backend.asarray((harmless - headroom * digest.noise)[live])
        if not len(live) or backend.cholesky(slack) is not None:
            cleared = headroom * digest.noise if digest.unit is None else None
            return stream._replace(gram=digest, cleared=cleared)
    return None


@np.errstate(all="ignore")
def _with_factor(stream: Stream, digest: Digest, backend: Backend) -> Stream:
    factors, digest = list(stream.factors), digest.as_factor(backend)
    while factors and factors[-1].depth <= digest.depth:
        digest = factors.pop().merged(digest, backend)
    return stream._replace(factors=(*factors, digest))


def _are_exact(table: Table, values: Host) -> bool:
    return "int" in table.stored.name and bool(np.abs(values).max() < _EXACT_INTEGERS)
