"""Components as tables and plots show them, whether they are principal or rotated."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from longaxis.dtypes import F64, Host
from longaxis.model.record import Model


class Factors(NamedTuple):
    names: tuple[str, ...]
    shares: Host
    """Each component's share of the total variance."""
    loadings: Host
    """k x d: standardised scores times these rebuild the scaled rows."""
    correlations: Host
    """k x d: the correlation of each component with each column."""

    @classmethod
    def principal(cls, model: Model) -> Factors:
        map = model.map
        loadings = map.axes.astype(F64) * map.deviations[:, None]
        correlations = _per_spread(loadings * map.counted[:, None], model)
        return cls(numbered("PC", model.n_components), model.shares, loadings, correlations)

    @classmethod
    def rotated(cls, model: Model, turn: Host, names: tuple[str, ...]) -> Factors:
        loadings = model.map.exact_axes.astype(F64) * model.map.deviations[:, None]
        back = np.linalg.inv(turn)
        # Pattern times structure, so that the shares of correlated components still add up.
        shares = (turn.T * back) @ model.shares
        return cls(names, shares, turn.T @ loadings, _per_spread(back @ loadings, model))


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{i + 1}" for i in range(count))


def _per_spread(covariances: Host, model: Model) -> Host:
    spreads = model.map.spreads
    ratios = np.divide(covariances, spreads, out=np.zeros_like(covariances), where=spreads > 0)
    return np.clip(ratios, -1, 1)
