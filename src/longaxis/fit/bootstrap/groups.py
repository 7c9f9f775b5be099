"""Resamples of a table's rows.

Many rows are first dealt at random into groups, and the groups are drawn. The sums of random groups
are as independent as the rows, so this estimates the same spread, at a cost that does not grow with
the rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from longaxis.dtypes import EXACT_INTEGERS, F64, Host
from longaxis.matrix.weights import Roots, Weights
from longaxis.runners.runner import Runner


class Groups(NamedTuple):
    members: Host
    """Row numbers, group after group. A row that counts as several can be in several groups."""
    weights: Host
    """The weight of each member."""
    starts: Host
    """Where each group begins among the members."""
    given: Weights
    """The weights of the table's own rows."""
    weight_sums: Host
    """For each group, the sum of its weights and that of their squares."""

    @classmethod
    def dealt(cls, given: Weights, most: int, rng: np.random.Generator, runner: Runner) -> Groups:
        """Deals the rows whose weight is not 0 into at most `most` random groups."""
        totals, weights = given.totals, given.of_each_row()
        rows, count = np.flatnonzero(weights), min(most, totals.samples)
        remedy = "Whole sample weights count as repeats: if they are not, divide them by their sum."
        if totals.samples > EXACT_INTEGERS:
            raise ValueError(f"{totals.samples:.3g} rows are too many to resample. {remedy}")
        runner.require(
            32.0 * min(totals.samples, count * len(rows)),
            f"Resampling {totals.samples:,} rows",
            remedy,
        )
        if totals.samples > count * len(rows):
            # There are too many repeats to deal them one by one.
            shares = rng.multinomial(weights[rows].astype(np.int64), np.full(count, 1 / count))
            members, weights = np.tile(rows, count), shares.T.ravel().astype(F64)
        elif totals.whole:
            members = rng.permutation(np.repeat(rows, weights[rows].astype(np.intp)))
            weights = np.ones(len(members))
        else:
            members = rng.permutation(rows)
            weights = weights[members]
        starts = np.arange(count) * len(members) // count
        # A whole weight stands for so many weights of 1.
        powers = (weights, weights if totals.whole else weights**2)
        sums = np.column_stack([np.add.reduceat(power, starts) for power in powers])
        return cls(members, weights, starts, given, sums)

    def drawn(self, resamples: int, rng: np.random.Generator) -> Host:
        """How often each resample, a row of the result, holds each group."""
        size = len(self.starts)
        picks = rng.integers(size, size=(resamples, size)) + size * np.arange(resamples)[:, None]
        return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(F64)

    def totals(self, counts: Host) -> tuple[Host, Host]:
        """The weight of each resample, and its `Totals.divisor`."""
        total, squares = self._sums(counts)
        return total, total - squares / total

    def per_row(self, counts: Host) -> Host:
        """The weight that one resample gives each row of the table."""
        drawn = np.repeat(counts, np.diff(self.starts, append=len(self.members))) * self.weights
        return np.bincount(self.members, drawn, self.given.totals.rows)

    def row_weights(self, counts: Host) -> Weights:
        """`per_row` as the engine's `Weights`, whose totals count a row drawn twice as two."""
        weights, (total, squares) = self.per_row(counts), map(float, self._sums(counts))
        totals = self.given.totals._replace(weight=total, squared_weight=squares)
        return Weights(totals, Roots(weights, unit := float(weights.max())), unit)

    def _sums(self, counts: Host) -> Host:
        return np.einsum("...g,gp->p...", counts, self.weight_sums)
