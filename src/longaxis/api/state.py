"""A fit as an estimator holds it. It is replaced whole, and only on success."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from longaxis.accuracy import count_for_share
from longaxis.backends.libraries import HOST, Origin
from longaxis.fit import fitting, streams
from longaxis.fit.gaps.rows import distribution_of
from longaxis.model.fitted import Fitted, Settings
from longaxis.model.normal import Normal
from longaxis.model.record import Model


@dataclass(frozen=True, eq=False)
class State:
    fitted: Fitted
    origin: Origin = HOST
    """The library and the device of the arrays that the attributes return."""

    @property
    def settings(self) -> Settings:
        """The parameters as they were at the fit."""
        return self.fitted.settings

    @cached_property
    def model(self) -> Model:
        """A stream is decomposed when its results are first read, and not for every batch."""
        layout, settings, model, stream = self.fitted
        if model is not None:
            return model
        assert stream is not None
        return fitting.solve_stream(stream, layout, settings)

    @cached_property
    def gap_model(self) -> Normal:
        return distribution_of(self.fitted, self.model)

    @property
    def rows(self) -> int:
        return (self.fitted.stream or self.model).totals.rows

    def known(self) -> Fitted:
        """The fit, including the model of a stream if that has been decomposed already."""
        return self.fitted._replace(model=vars(self).get("model", self.fitted.model))

    def without_rows(self) -> Fitted:
        """The fit as it is saved. Rows that a stream still holds are added to its digest first."""
        fitted = self.known()
        return fitted._replace(
            stream=fitted.stream and streams.flushed(fitted.stream, fitted.settings)
        )


def leading_count(model: Model, wanted: int | float) -> int:
    """How many components a count, or a share of the variance, stands for."""
    count = wanted
    if isinstance(count, float):
        count = count_for_share(model.shares.astype(model.map.dtype), count)
        count = count if model.tail_share else min(count, model.n_components)
    if count > model.n_components:
        raise ValueError(
            f"Cannot truncate to {wanted!r}: the model has {model.n_components} components, "
            f"which explain {np.sum(model.shares):.2%} of the variance. Fit again for more."
        )
    return count
