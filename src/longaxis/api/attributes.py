"""The fitted attributes of PCA.

Each reads from the estimator's state, unless the user has assigned it. The four editable ones are
handed out as copies and kept in the instance, where edits to them can be seen.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from longaxis.api.base import Base, shape_of
from longaxis.api.parameters import is_count
from longaxis.backends.libraries import to_host
from longaxis.backends.tracing import is_traced
from longaxis.dtypes import Host
from longaxis.model import density, edits
from longaxis.model.edits import AXES, MEAN, SCALE, VARIANCES, EditedModelError
from longaxis.model.record import Model
from longaxis.model.report import Report


class _Attribute[T]:
    """Like a property, but it gives way to whatever is assigned."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self._read = read

    def __set_name__(self, owner: Any, name: str) -> None:
        self._name = name

    def __get__(self, pca: Any, owner: Any = None) -> T:
        if pca is None:
            return self  # type: ignore[return-value]
        return vars(pca)[self._name] if self._name in vars(pca) else self._read(pca)

    def __set__(self, pca: Any, value: T) -> None:
        vars(pca)[self._name] = value

    def __delete__(self, pca: Any) -> None:
        vars(pca).pop(self._name, None)


class _Derived(_Attribute[Any]):
    """An array that follows from the edited model."""

    def __init__(self, derive: Callable[[Model], Any], *, any_variances: bool = False) -> None:
        def read(pca: Base) -> Any:
            model = pca._model(self._name, any_variances=any_variances)
            # A variance can be too large for its type when the deviation is not.
            with np.errstate(over="ignore"):
                value = pca._fitted.origin.export(np.array(derive(model), model.map.dtype))
            return value[()] if isinstance(value, np.ndarray) and not value.ndim else value

        super().__init__(read)


# Programs for scikit-learn choose components by indexing each attribute in turn. The next two kinds
# may have followed that choice already, so they pass over an assignment that makes it once more.


def _repeats_choice(pca: Any, given: Any, shown: Any) -> bool:
    """Whether `given` is what the index that chose the components would make of `shown`."""
    fitted = pca._solved.model.map.axes
    rows = edits.fitted_rows(np.atleast_2d(to_host(pca.components_)), fitted)
    if rows is None or np.array_equal(rows, np.arange(len(fitted))):
        return False
    shown, candidates = to_host(shown), [rows[rows < len(rows)]]
    if np.array_equal(rows, np.arange(len(rows))):
        # The index may have counted from the end, as in [:-1].
        candidates.append(rows[: len(rows) - len(fitted)])
    return any(np.array_equal(to_host(given), shown[each]) for each in candidates)


class _PerComponent(_Derived):
    def __set__(self, pca: Any, value: Any) -> None:
        with suppress(NotFittedError, EditedModelError):
            is_ours = AXES in vars(pca) and self._name not in vars(pca)
            if is_ours and _repeats_choice(pca, value, self._read(pca)):
                return
        super().__set__(pca, value)


class _Variances(_Attribute[Any]):
    def __get__(self, pca: Any, owner: Any = None) -> Any:
        # The dropped variances stay behind this view, in case their axes are assigned again.
        variances, count = super().__get__(pca), self._shortened_to(pca)
        return variances if count is None else variances[:count]

    def __set__(self, pca: Any, value: Any) -> None:
        count = self._shortened_to(pca)
        is_shorter = count is not None and shape_of(value) < (count,)
        if is_shorter and _repeats_choice(pca, value, self.__get__(pca)):
            return
        super().__set__(pca, value)

    def _shortened_to(self, pca: Any) -> int | None:
        if pca is None or pca._state is None or AXES not in vars(pca):
            return None
        return edits.variance_count(pca._solved.model, pca._edits())


class FittedAttributes(Base):
    components_ = _Attribute[Any](lambda self: self._hand_out(AXES))
    mean_ = _Attribute[Any](lambda self: self._hand_out(MEAN))
    scale_ = _Attribute[Any](lambda self: self._hand_out(SCALE))
    explained_variance_ = _Variances(lambda self: self._hand_out(VARIANCES))

    explained_variance_ratio_ = _PerComponent(lambda model: model.shares)
    singular_values_ = _PerComponent(lambda model: model.report.singular_values)
    loadings_ = _Derived(lambda model: model.map.axes * model.map.deviations[:, None])
    noise_variance_ = _Derived(
        lambda model: np.square(density.noise_deviation(model)), any_variances=True
    )
    rank_ = _Attribute[int](lambda self: int(self._model("rank_").map.counted.sum()))
    report_ = _Attribute[Report](lambda self: self._model("report_").report)
    n_samples_ = _Attribute[int](lambda self: self._fitted.rows)
    n_samples_seen_ = _Attribute[int](lambda self: self._fitted.rows)
    n_features_in_ = _Attribute[int](lambda self: self._layout.width)

    @_Attribute
    def feature_names_in_(self) -> Host:
        if self._layout.labelling != "names":
            raise AttributeError(
                "feature_names_in_ exists only after a fit on named columns, and while components_ "
                "has as many."
            )
        return np.array(self._layout.labels, dtype=object)

    @property
    def n_components_(self) -> int:
        shape = shape_of(vars(self).get(AXES))
        return int(shape[0]) if shape else self._solved.model.n_components

    @n_components_.setter
    def n_components_(self, count: int) -> None:
        if not is_count(count):
            raise ValueError(f"n_components_ must be a whole number, not {count!r}.")
        # With more, or before there are any, components_ will say how many there are.
        if not hasattr(self, AXES) or count >= self.n_components_:
            return
        if VARIANCES in self._edits():
            self.explained_variance_ = self.explained_variance_[:count]
        axes = self.components_
        # The array API needs an index for each axis, and lists and frames take only one.
        self.components_ = axes[:count, :] if hasattr(axes, "__dlpack__") else axes[:count]

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _hand_out(self, name: str) -> Any:
        with self._lock:
            if name == SCALE and self._unedited is None:
                value = np.ones(self._layout.width)
            else:
                state = self._solved
                value = state.origin.export(edits.attribute(state.model.map, name).copy())
            # A traced value belongs to its trace, and must not outlive it.
            return value if is_traced(value) else vars(self).setdefault(name, value)


ATTRIBUTES = {name for name in vars(FittedAttributes) if name.endswith("_") and name[0] != "_"}
