"""A model from a stream: the engine runs on the stream's factor as if it were the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from longaxis import engine
from longaxis.accuracy import Noise
from longaxis.backends.cpu import CpuBackend
from longaxis.dtypes import F64, Array, DType, Host, stored_as
from longaxis.engine import Settings
from longaxis.model import Model
from longaxis.sources.columns import Columns
from longaxis.sources.dense import DenseTable
from longaxis.sources.survey import Reading, Survey
from longaxis.sources.table import Table
from longaxis.sources.tall import TallSource
from longaxis.sources.weights import Weights
from longaxis.sources.wide import WideSource
from longaxis.streams.part import Part
from longaxis.streams.stream import Stream


def solve_stream(stream: Stream, settings: Settings) -> Model:
    engine.require_two_rows(stream.totals)
    goal = engine.set_goal(settings, stream.totals, stream.width, stream.output)
    host = CpuBackend()
    with host.session(10.0 * stream.width**3):
        part = stream.whole(settings, host)
        columns = Columns(
            part.mean,
            part.mean_low,
            part.squares,
            unit=part.unit,
            totals=stream.totals,
            weight_unit=1.0,
            stored_eps=stream.stored_eps,
            scale=settings.scale,
        )
        # Inherited rounding is known by column, so a factor that has any is made square.
        missing = max(0, stream.width - len(part.matrix))
        is_wide = missing and not part.rounding
        factor = part.matrix if is_wide else np.pad(part.matrix, ((0, missing), (0, 0)))
        survey = _KnownSurvey(DenseTable(factor, host, stored_as(F64)), columns)
        source = WideSource(survey) if is_wide else _SummarySource(survey, part)
        model = engine.decompose(source, goal, settings)
    reason = f"{stream.totals.rows:,} rows were summarised as they came. On the summary, "
    report = replace(
        model.report, device=stream.device, passes=1, reason=reason + model.report.reason
    )
    return replace(model, report=report)


class _KnownSurvey(Survey):
    """The columns were measured as the rows came in."""

    def __init__(self, table: Table, columns: Columns) -> None:
        super().__init__(table, Weights(columns.totals), center=False, scale=False)
        self.columns, self.remainder = columns, np.zeros(table.shape[1])
        self.needs_float64 = True

    def run(self, read: Callable[[DType], Reading], dtype: DType, inflation: float = 8.0) -> Array:
        self.dtype = F64
        return read(F64).result


class _SummarySource(TallSource):
    """Adds the rounding that the summary had accumulated to every estimate."""

    def __init__(self, survey: Survey, part: Part) -> None:
        super().__init__(survey)
        self._part = part

    def noise(self, squares: Host, vectors: Array, dtype: DType | None) -> Noise | None:
        own = super().noise(squares, vectors, dtype)
        if not self._part.rounding:
            return own
        shared = self._along(self._inherited(), vectors)
        return Noise(self._part.rounding * squares, shared).plus(own)

    def noise_elsewhere(self, vectors: Array, dtype: DType | None) -> float:
        own = super().noise_elsewhere(vectors, dtype)
        return own + self._most_elsewhere(self._inherited(), vectors)

    def _inherited(self) -> Host:
        return self._of_live(self.columns.weighed(self._part.noise))
