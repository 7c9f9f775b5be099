"""The results that the full gap model and the factor model both return."""

from __future__ import annotations

from typing import NamedTuple

from longaxis.dtypes import Host
from longaxis.model.normal import Normal


class Expected(NamedTuple):
    """What a distribution expects of the complete rows, in standard units with the divisor n."""

    normal: Normal
    """That distribution, in the data's own units."""
    mean: Host
    variances: Host
    doubt: Host
    """The covariance of the gaps about the values that fill them, which the filled rows lack.
    A factor model gives its diagonal alone."""
    covariance: Host | None = None
    free: Host | None = None
    """An orthonormal basis of the directions that no exact dependency rules out."""
    ridge: float = 0.0
    """The variance that the prior adds in each of the free directions."""


class Settled(NamedTuple):
    expected: Expected
    error: float
    """An estimate of the distance from the iteration's fixed point."""
    is_converged: bool
    steps: int
