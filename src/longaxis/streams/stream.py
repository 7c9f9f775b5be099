"""The state of a fit that sees each row once. Adding to it gives a new state and leaves the old.

A stream cannot be read twice, so it escalates batch by batch. A batch joins the running Gram
matrix only while the accumulated rounding N stays small in every direction, N ≼ tol · G. Later
rows only add to G, so that still holds at the end, for any number of components. Other batches go
through a QR, and their factors merge as a balanced tree.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from longaxis.accuracy import DEFAULT_TOL, GRAM_ROUNDING
from longaxis.backends.base import Backend
from longaxis.backends.cpu import CpuBackend
from longaxis.dtypes import EPS, F32, F64, DType, Host, stored_as
from longaxis.engine import Settings, check_width
from longaxis.sources.dense import DenseTable
from longaxis.sources.gaps import refuse_gaps
from longaxis.sources.source import Source
from longaxis.sources.survey import Survey
from longaxis.sources.table import Table
from longaxis.sources.tall import TallSource
from longaxis.sources.weights import Totals, Weights, read_weights
from longaxis.streams.part import Part

_SQUARE_MATRICES = 10
_LEAST_BLOCK = 256
_HEADROOM = 1.25
"""A check that passes with this much more noise spares the next few batches theirs."""
_RETRY_EVERY = 8
"""After a batch needs a dearer route, this many take it at once."""
_SHARE_OF_TOL = 0.9
_EXACT_INTEGERS = 2.0**53


@dataclass(slots=True, eq=False)
class Stream:
    width: int
    center: bool
    output: DType = F32
    """The result type of the first batch. It cannot rise, since rows were summarised for it."""
    stored_eps: Host | float = 0.0
    device: str = "cpu"
    totals: Totals = field(default_factory=Totals)
    gram: Part | None = None
    cleared: Host | None = None
    """The noise up to which `gram` is known to be accurate enough."""
    factors: tuple[Part, ...] = ()
    waiting: tuple[Host, ...] = ()
    """Small batches, as rows of a weight and the values, until they fill a block."""
    waiting_rows: int = 0
    rung: int = 0
    rung_age: int = 0

    @classmethod
    def after_fit(cls, source: Source) -> Stream | None:
        """What later rows can be added to, if the fit's route left that."""
        if not isinstance(source, TallSource) or source.summary is None:
            return None
        table, part = source.table, Part.of(source)
        return cls(
            source.across,
            source.survey.center,
            table.stored.output,
            table.stored_eps,
            table.device,
            source.columns.totals,
            gram=part if part.is_gram else None,
            factors=() if part.is_gram else (part,),
        )

    def add(self, table: Table, weights: Weights, settings: Settings) -> Stream:
        check_width(settings, self.width)
        table.backend.require(
            8.0 * _SQUARE_MATRICES * self.width**2,
            f"A stream of {self.width:,} columns, which keeps square matrices of that size,",
            "Call fit with n_components on the whole data: a memory map, an HDF5, Zarr or Dask "
            "array, or a sparse matrix is read in blocks and needs no such matrix.",
        )
        batch = Stream(
            self.width, self.center, self.output, table.stored_eps, table.device, weights.totals
        )
        stream = self._counting(batch, self.output if self.totals.rows else table.stored.output)
        rows = table.shape[0]
        if rows == 0:
            return self
        small = rows < self._block_rows and not table.lazy
        values = table.rows_on_host() if small else None
        if values is not None and not np.isfinite(values).all():
            refuse_gaps(table)
        if weights.totals.weight == 0:
            return stream
        if values is None or (table.stored.beyond_float64 and not _are_exact(table, values)):
            return stream._summarise(table, weights, settings)
        counts = np.ones(rows) if weights.roots is None else weights.roots**2 * weights.unit
        return stream._waiting((np.column_stack([counts, values]),), rows, settings)

    def merge(self, other: Stream, settings: Settings) -> Stream:
        outputs = [stream.output for stream in (self, other) if stream.totals.rows]
        stream = self._counting(other, min(outputs, default=F32))
        host = CpuBackend()
        with host.session(float(self.width) ** 3):
            if other.gram is not None:
                joined = stream._with_gram(other.gram, settings, host)
                stream = joined or stream._with_factor(other.gram, host)
            for factor in other.factors:
                stream = stream._with_factor(factor, host)
        return stream._waiting(other.waiting, other.waiting_rows, settings)

    def whole(self, settings: Settings, host: Backend) -> Part:
        """Everything seen, as one factor."""
        stream = self._flushed(settings)
        parts = [*stream.factors[::-1], *([] if stream.gram is None else [stream.gram])]
        return reduce(lambda a, b: a.merged(b, host), (part.as_factor(host) for part in parts))

    @property
    def _block_rows(self) -> int:
        return max(_LEAST_BLOCK, 2 * self.width)

    def _counting(self, other: Stream, output: DType) -> Stream:
        totals = self.totals + other.totals
        share = other.totals.weight / (totals.weight or 1.0)
        # A few coarsely stored rows do not make noise of all the others.
        eps = np.sqrt((1 - share) * self.stored_eps**2 + share * other.stored_eps**2)
        return replace(self, output=output, stored_eps=eps, device=other.device, totals=totals)

    def _waiting(self, batches: tuple[Host, ...], rows: int, settings: Settings) -> Stream:
        stream = replace(
            self, waiting=self.waiting + batches, waiting_rows=self.waiting_rows + rows
        )
        return stream._flushed(settings) if stream.waiting_rows >= self._block_rows else stream

    def _flushed(self, settings: Settings) -> Stream:
        if not self.waiting:
            return self
        rows, host = np.concatenate(self.waiting), CpuBackend()
        weights = read_weights(None if (rows[:, 0] == 1).all() else rows[:, 0], len(rows))
        table = DenseTable(rows[:, 1:], host, stored_as(F64))
        with host.session(float(rows.size) * self.width):
            return replace(self, waiting=(), waiting_rows=0)._summarise(table, weights, settings)

    def _summarise(self, table: Table, weights: Weights, settings: Settings) -> Stream:
        # With any scaling every column matters, however small it is beside the others.
        source = TallSource(Survey(table, weights, self.center, settings.scale is not False))
        tol, host = self._tol(settings), CpuBackend()
        rungs = [(0, F32), (1, F64)] if table.stored.fits_float32 else [(1, F64)]
        first = self.rung if self.rung_age < _RETRY_EVERY else 0
        with host.session(float(self.width) ** 3):
            for rung, dtype in rungs:
                hopeless = 2 * GRAM_ROUNDING * EPS[dtype] > tol or table.shape[0] <= self.width
                if rung < first or hopeless:
                    continue
                source.summarise(dtype)
                stream = self._with_gram(Part.of(source), settings, host)
                if stream is not None:
                    return stream._on(rung, first)
                if source.dtype == F64:
                    break
            source.summarise(None)
            return self._with_factor(Part.of(source), host)._on(2, first)

    def _on(self, rung: int, first: int) -> Stream:
        # The first batch alone is the worst conditioned, so it sets no precedent.
        age = self.rung_age + 1 if first else 0 if self.rung else _RETRY_EVERY
        return replace(self, rung=rung, rung_age=age)

    def _tol(self, settings: Settings) -> float:
        return DEFAULT_TOL[settings.dtype or self.output] if settings.tol is None else settings.tol

    def _with_gram(self, part: Part, settings: Settings, host: Backend) -> Stream | None:
        if self.gram is not None:
            joined = self.gram.merged(part, host)
            if (
                self.cleared is not None
                and joined.unit is None
                and (joined.noise <= self.cleared).all()
            ):
                return replace(self, gram=joined)
            if stream := self._checked(joined, settings, host):
                return stream
        # On its own it may pass, if the fault lay with the rows before or with a jump in the mean.
        stream = self._checked(part, settings, host)
        return stream._with_factor(self.gram, host) if stream and self.gram else stream

    def _checked(self, part: Part, settings: Settings, host: Backend) -> Stream | None:
        squares = part.squares
        live = np.flatnonzero(part.noise)
        gram = part.matrix if len(live) == self.width else part.matrix[np.ix_(live, live)]
        # The contract's floor is at least this share of every column. Whitening waives it.
        floor = 0.0 if settings.whiten else (25 * EPS[settings.dtype or self.output]) ** 2
        for headroom in (_HEADROOM, 1.0):
            slack = gram * (_SHARE_OF_TOL * self._tol(settings))
            slack.flat[:: len(live) + 1] += (floor * squares - headroom * part.noise)[live]
            if host.cholesky(slack) is not None:
                cleared = headroom * part.noise if part.unit is None else None
                return replace(self, gram=part, cleared=cleared)
        return None

    def _with_factor(self, part: Part, host: Backend) -> Stream:
        factors, part = list(self.factors), part.as_factor(host)
        while factors and factors[-1].level <= part.level:
            part = factors.pop().merged(part, host)
        return replace(self, factors=(*factors, part))


def _are_exact(table: Table, values: Host) -> bool:
    return "int" in table.stored.name and bool(np.abs(values).max() < _EXACT_INTEGERS)
