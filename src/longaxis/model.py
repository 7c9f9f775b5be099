"""A fitted model: one record of host arrays, whichever device made it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from longaxis.dtypes import DType, Host
from longaxis.report import Report
from longaxis.sources.weights import Totals

_POWERS = np.array([[1.0], [2.0], [3.0]])


def power_sums(shares: Host, multiplicities: Host | float = 1.0) -> Host:
    return np.add.reduce(shares**_POWERS * multiplicities, axis=1)


@dataclass(slots=True, eq=False)
class Model:
    """Sizes are kept as standard deviations and shares, since variances can overflow."""

    axes: Host
    """One unit row per component, in the output type."""
    axes_low: Host | None
    """What rounding to float32 took from the axes, where whitening would magnify it."""
    deviations: Host
    noise_levels: Host
    """The deviation that the input's rounding alone would give each component."""
    shares: Host
    mean: Host
    """In the output type."""
    mean_low: Host
    """The rest of the mean, in float64."""
    scale: Host | None
    column_deviations: Host
    """Before scaling."""
    total_deviation: float
    tail: Host
    """The sums of the first, second and third powers of the shares that were left out."""
    tail_rounding: float
    """The share under which the route could not tell the tail from its own rounding."""
    least_deviation: float
    """The noise level of a typical direction that was left out."""
    totals: Totals
    report: Report

    @property
    def dtype(self) -> DType:
        return self.axes.dtype

    @property
    def count(self) -> int:
        return len(self.axes)

    @property
    def width(self) -> int:
        return self.axes.shape[1]

    @property
    def counted(self) -> Host:
        return self.report.counted

    @property
    def noise_deviation(self) -> float:
        """The root of the mean variance of the min(n, d) − k components that were left out."""
        left_out = min(self.totals.samples, self.width) - self.count
        return self.total_deviation * math.sqrt(self.tail[0] / left_out) if left_out > 0 else 0.0

    def truncated(self, count: int) -> Model:
        return replace(
            self,
            axes=self.axes[:count].copy(),
            axes_low=None if self.axes_low is None else self.axes_low[:count].copy(),
            deviations=self.deviations[:count],
            noise_levels=self.noise_levels[:count],
            shares=self.shares[:count],
            mean=self.mean.copy(),
            tail=self.tail + power_sums(self.shares[count:]),
            report=self.report.truncated(count),
        )
