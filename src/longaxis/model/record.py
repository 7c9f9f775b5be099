"""A fitted model: one record of host arrays, whichever device made it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from longaxis.dtypes import Host
from longaxis.matrix.weights import Totals
from longaxis.model.affine import AffineMap
from longaxis.model.normal import Normal
from longaxis.model.report import Report


class Model(NamedTuple):
    """Sizes are kept as standard deviations and shares, since variances can overflow."""

    map: AffineMap
    noise_levels: Host
    """The deviation that the input's rounding alone would give each component."""
    shares: Host
    total_deviation: float
    tail_shares: Host
    """The shares that were left out, or a few that stand in for them."""
    tail_multiplicities: Host
    tail_error: float
    """The error of `tail_share` if the solver left it too rough, as a named one can, or else 0."""
    tail_noise: float
    """The noise level of a typical direction that was left out."""
    totals: Totals
    report: Report
    gap_model: Normal | None = None
    """The distribution that fills gaps, from a fit with missing="impute"."""

    @property
    def n_components(self) -> int:
        return len(self.shares)

    @property
    def knows_rows(self) -> bool:
        """False for a covariance that came without its number of rows."""
        return self.totals.rows > 0

    @property
    def tail_share(self) -> float:
        return float(self.tail_shares @ self.tail_multiplicities)

    @property
    def dimensions(self) -> int:
        """The columns that are not left out."""
        return self.map.width - len(self.map.left_out)

    @property
    def noise_deviation(self) -> float:
        """The root of the mean variance of the min(n, d) − k components that were left out."""
        left_out = min(self.totals.samples, self.dimensions) - self.n_components
        return self.total_deviation * math.sqrt(self.tail_share / left_out) if left_out > 0 else 0.0

    @property
    def noise_floor(self) -> float:
        """What rounding alone makes of `noise_deviation`. Constant columns have none to add."""
        samples, count = self.totals.samples, self.n_components
        varying = min(samples, int(np.count_nonzero(self.map.column_deviations))) - count
        left_out = min(samples, self.dimensions) - count
        return self.tail_noise * (math.sqrt(varying / left_out) if 0 < varying < left_out else 1.0)

    def selected(self, rows: Host) -> Model:
        """With these components, in this order. The others join the tail."""
        dropped = np.delete(self.shares, rows)
        return self._replace(
            map=self.map.selected(rows),
            noise_levels=self.noise_levels[rows],
            shares=self.shares[rows],
            tail_shares=np.append(dropped, self.tail_shares),
            tail_multiplicities=np.append(np.ones(len(dropped)), self.tail_multiplicities),
            report=self.report.selected(rows),
        )
