"""The fitted attributes of PCA, which all read from its one record of state."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from longaxis.backends.libraries import to_host
from longaxis.dtypes import Array, Host
from longaxis.engine import TooFewRowsError
from longaxis.model import Model
from longaxis.report import Report
from longaxis.state import State


def _array(read: Callable[[Model], Any], field: str | None = None) -> Any:
    """An attribute in the model's type, and in the library and on the device of its data.

    With `field` it can be assigned to, as programs that flip an axis do.
    """

    def get(self: FittedAttributes) -> Array:
        model, state = self._model, self._fitted
        if read not in state.cache:
            # A variance can be too large for its type when the deviation is not.
            with np.errstate(over="ignore"):
                value = np.asarray(read(model), dtype=model.dtype)
            exported = state.origin.export(value)
            is_scalar = isinstance(exported, np.ndarray) and exported.ndim == 0
            state.cache[read] = exported[()] if is_scalar else exported
        return state.cache[read]

    def assign(self: FittedAttributes, value: Array) -> None:
        assert field is not None
        model, new = self._model, np.array(to_host(value), dtype=self._model.dtype)
        if new.shape != read(model).shape:
            raise ValueError(
                f"This attribute has shape {read(model).shape}, not {new.shape}. "
                "For fewer components, use truncate."
            )
        changes: dict[str, Any] = {field: new, f"{field}_low": None}
        if field == "mean":
            changes["mean_low"] = np.zeros(model.width)
        self._state = replace(self._fitted, solved=replace(model, **changes))

    return property(get, assign if field else None)


class FittedAttributes:
    _state: State | None = None

    components_ = _array(lambda model: model.axes, "axes")
    mean_ = _array(lambda model: model.mean, "mean")
    scale_ = _array(
        lambda model: np.ones(model.width) if model.scale is None else model.scale.copy()
    )
    singular_values_ = _array(lambda model: model.report.singular_values.copy())
    explained_variance_ = _array(lambda model: model.deviations**2)
    explained_variance_ratio_ = _array(lambda model: model.shares.copy())
    noise_variance_ = _array(lambda model: np.square(model.noise_deviation))
    loadings_ = _array(lambda model: model.axes * model.deviations[:, None])

    @property
    def n_components_(self) -> int:
        return self._model.count

    @property
    def rank_(self) -> int:
        return int(self._model.counted.sum())

    @property
    def report_(self) -> Report:
        return self._model.report

    @property
    def n_samples_(self) -> int:
        state = self._fitted
        return (state.stream or state.model).totals.rows

    n_samples_seen_ = n_samples_

    @property
    def n_features_in_(self) -> int:
        return self._fitted.layout.width

    @property
    def feature_names_in_(self) -> Host:
        layout = self._fitted.layout
        if not layout.named:
            raise AttributeError("feature_names_in_ exists only after a fit on named columns.")
        return np.array(layout.names, dtype=object)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    @property
    def _fitted(self) -> State:
        if self._state is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    @property
    def _model(self) -> Model:
        try:
            return self._fitted.model
        except TooFewRowsError as error:
            raise NotFittedError(f"{error} Add rows with partial_fit.") from None
