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
from longaxis.parameters import read_n_components
from longaxis.report import Report
from longaxis.state import State


def _array(
    read: Callable[[Model], Any], write: Callable[[Model, Host], Model] | None = None
) -> Any:
    """An attribute in the model's type, and in the library and on the device of its data."""

    def get(self: FittedAttributes) -> Array:
        cache = self._solved.cache
        if read not in cache:
            cache[read] = self._export(read)
        return cache[read]

    def assign(self: FittedAttributes, value: Array) -> None:
        if write is None:
            raise AttributeError(
                "This attribute follows from the others. Those that can be assigned are "
                "components_, explained_variance_, mean_ and n_components_."
            )
        model, new = self._model, np.array(to_host(value), dtype=self._model.dtype)
        if read is _axes and new.ndim == 2 and len(new) < model.count:
            model = model.truncated(len(new))
        if new.shape != read(model).shape:
            raise ValueError(f"This attribute has shape {read(model).shape}, not {new.shape}.")
        self._state = replace(self._fitted, solved=write(model, new))

    return property(get, assign)


def _axes(model: Model) -> Host:
    return model.axes


class FittedAttributes:
    _state: State | None = None
    n_components: Any

    # Programs written for scikit-learn assign to these three, to flip axes or damp whitening.
    components_ = _array(_axes, lambda model, new: replace(model, axes=new, axes_low=None))
    mean_ = _array(
        lambda model: model.mean,
        lambda model, new: replace(model, mean=new, mean_low=np.zeros(model.width)),
    )
    explained_variance_ = _array(
        lambda model: model.deviations**2,
        lambda model, new: replace(model, deviations=np.sqrt(new, dtype=float)),
    )
    explained_variance_ratio_ = _array(lambda model: model.shares.copy())
    singular_values_ = _array(lambda model: model.report.singular_values.copy())
    noise_variance_ = _array(lambda model: np.square(model.noise_deviation))
    scale_ = _array(
        lambda model: np.ones(model.width) if model.scale is None else model.scale.copy()
    )

    @property
    def loadings_(self) -> Array:
        # Not kept, since the axes can be edited in place.
        return self._export(lambda model: model.axes * model.deviations[:, None])

    @property
    def n_components_(self) -> int:
        return self._model.count

    @n_components_.setter
    def n_components_(self, count: int) -> None:
        self._state = self._solved.truncated(int(count))

    @property
    def rank_(self) -> int:
        return int(self._model.counted.sum())

    @property
    def report_(self) -> Report:
        return self._model.report

    @property
    def n_samples_(self) -> int:
        state = self._fitted
        return (state.stream or state.solve()).totals.rows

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
    def _solved(self) -> State:
        state = self._fitted
        if state.solved is None:
            try:
                state.solve()
            except TooFewRowsError as error:
                if self.n_components == state.settings.n_components:
                    raise NotFittedError(f"{error} Or add rows with partial_fit.") from None
                # The user has taken that error's advice.
                wanted = read_n_components(self.n_components)
                self._state = replace(state, settings=state.settings._replace(n_components=wanted))
                return self._solved
        return state

    @property
    def _model(self) -> Model:
        return self._solved.solve()

    def _export(self, read: Callable[[Model], Any]) -> Array:
        # A variance can be too large for its type when the deviation is not.
        with np.errstate(over="ignore"):
            value = np.asarray(read(self._model), dtype=self._model.dtype)
        exported = self._fitted.origin.export(value)
        return exported[()] if isinstance(exported, np.ndarray) and not exported.ndim else exported
