"""Everything that fitting leaves in an estimator. It is replaced whole, and only on success."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from longaxis import engine
from longaxis.accuracy import count_for_share
from longaxis.backends.libraries import HOST, Origin
from longaxis.dtypes import Host
from longaxis.engine import Settings
from longaxis.model import Model
from longaxis.scoring import FEW_ENTRIES, Projection
from longaxis.sources.layout import Layout
from longaxis.sources.table import Table
from longaxis.sources.weights import read_weights
from longaxis.streams.solve import solve_stream
from longaxis.streams.stream import Stream


@dataclass(eq=False)
class State:
    layout: Layout
    settings: Settings
    stream: Stream | None
    """What further rows can be added to, if the route left that."""
    solved: Model | None = None
    origin: Origin = HOST
    """Where the attributes are handed out."""
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @classmethod
    def fitted(cls, table: Table, sample_weight: Any, settings: Settings) -> State:
        weights, settings = (
            read_weights(sample_weight, table.shape[0]),
            _matched(settings, table.layout),
        )
        engine.require_two_rows(weights.totals)
        model, source = engine.fit(table, weights, settings)
        return cls(table.layout, settings, Stream.after_fit(source), model, table.origin)

    @classmethod
    def empty(cls, layout: Layout, settings: Settings) -> State:
        return cls(layout, settings, Stream(layout.width, settings.center))

    def with_batch(self, table: Table, sample_weight: Any, settings: Settings) -> State:
        layout = self.layout.joined(table.layout, "X")
        weights, settings = read_weights(sample_weight, table.shape[0]), _matched(settings, layout)
        stream = self._open_stream(settings).add(table, weights, settings)
        return State(layout, settings, stream, origin=table.origin)

    def merged(self, other: State, settings: Settings) -> State:
        layout = self.layout.joined(other.layout, "The other model")
        settings = _matched(settings, layout)
        stream = self._open_stream(settings).merge(other._open_stream(settings), settings)
        return State(layout, settings, stream, origin=self.origin)

    def truncated(self, wanted: int | float) -> State:
        model, count = self.solve(), wanted
        if isinstance(count, float):
            count = count_for_share(model.shares.astype(model.dtype), count)
            count = count if model.tail[0] else min(count, model.count)
        if count > model.count:
            raise ValueError(
                f"Cannot truncate to {wanted!r}: the model has {model.count} components, "
                f"which explain {model.shares.sum():.2%} of the variance. Fit again for more."
            )
        settings = self.settings._replace(n_components=wanted)
        return replace(self, settings=settings, solved=model.truncated(count))

    def solve(self) -> Model:
        """A stream is decomposed when its results are first read, and not for every batch."""
        if self.solved is None:
            assert self.stream is not None
            self.solved = solve_stream(self.stream, self.settings)
        return self.solved

    def _open_stream(self, settings: Settings) -> Stream:
        if self.stream is None:
            raise ValueError(
                f"This model cannot take more rows: its fit ({self.solve().report.solver}, on "
                f"{self.solve().totals.rows:,} x {self.layout.width:,}) kept no summary of all "
                "directions. Start a new model with partial_fit, or with fit(iter(batches))."
            )
        if self.stream.center != settings.center:
            raise ValueError(
                f"The rows so far were fitted with center={self.stream.center}. "
                "Use the same for all rows."
            )
        return self.stream

    def quick_scores(self, rows: Any, whiten: bool) -> Host | None:
        """The scores of a few plain rows, or None if they need a pass."""
        if type(rows) is not np.ndarray or rows.ndim != 2 or rows.size > FEW_ENTRIES:
            return None
        try:
            projection = self.cache[whiten]
        except KeyError:
            if self.solved is None or self.layout.named or not self.solved.count:
                return None
            projection = self.cache[whiten] = Projection.of(self.solved, whiten)
        if projection is None or rows.shape[1] != self.layout.width:
            return None
        return projection.scores(rows) if rows.dtype == projection.low.dtype else None

    def __getstate__(self) -> dict[str, Any]:
        # Host arrays alone, so that a pickle opens without the library that the data came in.
        return {
            "layout": self.layout,
            "settings": self.settings,
            "stream": self.stream,
            "solved": self.solved,
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.__dict__.update(saved, origin=HOST, cache={})


def _matched(settings: Settings, layout: Layout) -> Settings:
    """With labelled divisors put in the order of the columns."""
    labels, names = settings.scale_names, layout.names
    if labels is None or names is None or isinstance(settings.scale, bool):
        return settings
    divisors = dict(zip(labels, settings.scale, strict=True))
    if missing := [name for name in names if name not in divisors]:
        raise ValueError(f"scale has no divisor labelled {missing[0]!r}, which is a column of X.")
    return settings._replace(scale=np.array([divisors[name] for name in names]), scale_names=None)
