"""Everything that fitting leaves in an estimator. It is replaced whole, and only on success."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from longaxis.backends.libraries import HOST, Origin
from longaxis.dtypes import Host
from longaxis.engine import Settings
from longaxis.model import Model
from longaxis.scoring import FEW_ENTRIES, Projection
from longaxis.sources.layout import Layout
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

    @property
    def model(self) -> Model:
        """A stream is decomposed when its results are first read, and not for every batch."""
        if self.solved is None:
            assert self.stream is not None
            self.solved = solve_stream(self.stream, self.settings)
        return self.solved

    def open_stream(self, settings: Settings) -> Stream:
        if self.stream is None:
            raise ValueError(
                f"This model cannot take more rows: its fit ({self.model.report.solver}, on "
                f"{self.model.totals.rows:,} x {self.layout.width:,}) kept no summary of all "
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
