"""A normal distribution in the form that passes over rows with gaps take."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.centring import Centring
from longaxis.backends.host import host_backend
from longaxis.dtypes import Array, Host
from longaxis.runners.job import Pass
from longaxis.tables.table import Table

LEAST_NOISE = 1e-9
"""The share of a column's variance that the others never explain. Collinear columns would
otherwise have no finite likelihood, and their rows' systems no digits."""
WIDEST_SQUARE = 512
"""Up to this many columns, d x d matrices cost less than the alternatives."""


class Normal(NamedTuple):
    """(x − mean) / noise has the covariance I + factorsᵀ diag(signs) factors."""

    mean: Host
    noise: Host
    """0 for a column that is left out."""
    factors: Host
    signs: Host

    @classmethod
    def of(cls, mean: Host, noise: Host, factors: Host, signs: Host | None = None) -> Normal:
        """With at least the least noise."""
        factors = factors if len(factors) else np.zeros((1, len(mean)))
        excess = np.maximum(math.sqrt(LEAST_NOISE) * np.linalg.norm(factors, axis=0), 1.0)
        signs = np.ones(len(factors)) if signs is None or not len(signs) else signs
        return cls(mean, noise * excess, factors / excess, signs)

    @property
    def centring(self) -> Centring:
        up = np.divide(1.0, self.noise, out=np.zeros_like(self.noise), where=self.noise > 0)
        return Centring(self.mean, up=up)

    def job(
        self, table: Table, task: Callable[..., Any], *operands: Array | None, is_square: bool
    ) -> Pass:
        """The task gets the fields of a `Covariance`, these operands, and its `cells`."""
        span, triangle = np.linalg.qr(self.factors.T)
        core = np.eye(len(triangle)) + (triangle * self.signs) @ triangle.T
        precision, product = None, host_backend().matmul
        if is_square:
            # The projection is its own square, whose small entries keep their digits.
            outside = np.eye(len(span)) - np.asarray(product(span, span.T))
            within = product(span, np.linalg.inv(core))
            precision = product(outside, outside) + product(within, span.T)
        own = (self.factors, np.diag(self.signs), precision, np.linalg.slogdet(core)[1][None])
        cells = int(min(table.runner.block_bytes // 8, table.runner.budget // 1024))
        return Pass(
            partial(task, cells=cells),
            centring=self.centring,
            operands=(*own, *operands),
            form="dense",
            vectors=len(span) if is_square else len(self.factors),
        )
