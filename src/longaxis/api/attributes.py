"""The fitted attributes of PCA.

Each reads from the estimator's state, unless the user has assigned it. The four that make the
affine map are handed out as copies and kept in the instance, where edits to them can be seen.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from sklearn.exceptions import NotFittedError

from longaxis.api.parameters import read_n_components
from longaxis.api.state import State
from longaxis.backends.libraries import HOST
from longaxis.dtypes import DType, Host
from longaxis.fit.engine import TooFewRowsError
from longaxis.model import density, edits
from longaxis.model.affine import FewRows
from longaxis.model.edits import EDITABLE, Edited
from longaxis.model.record import Model
from longaxis.model.report import Report
from longaxis.tables.layout import Layout

T = TypeVar("T")

_LARGEST_SNAPSHOT = 2**23


class EditedModelError(ValueError, AttributeError):
    """A result that the edited attributes no longer determine."""


class _Attribute(Generic[T]):
    """Read from the state. Having no `__set__`, it gives way to whatever is assigned."""

    def __init__(self, read: Callable[[FittedAttributes], T]) -> None:
        self._read = read

    def __get__(self, estimator: Any, owner: Any = None) -> T:
        return self if estimator is None else self._read(estimator)  # type: ignore[return-value]


def _handed_out(name: str) -> _Attribute[Any]:
    return _Attribute(lambda self: self._hand_out(name))


def _derived(
    name: str, read: Callable[[Model], Any], *, any_variances: bool = False
) -> _Attribute[Any]:
    def get(self: FittedAttributes) -> Any:
        model = self._model(name, any_variances=any_variances)
        # A variance can be too large for its type when the deviation is not.
        with np.errstate(over="ignore"):
            return self._export(read(model), model.map.dtype)

    return _Attribute(get)


class FittedAttributes:
    _state: State | None = None
    n_components: Any

    components_ = _handed_out("components_")
    mean_ = _handed_out("mean_")
    scale_ = _handed_out("scale_")
    explained_variance_ratio_ = _derived("explained_variance_ratio_", lambda model: model.shares)
    singular_values_ = _derived("singular_values_", lambda model: model.report.singular_values)
    noise_variance_ = _derived(
        "noise_variance_",
        lambda model: np.square(density.noise_deviation(model)),
        any_variances=True,
    )

    @property
    def explained_variance_(self) -> Any:
        variances = self._hand_out("explained_variance_")
        axes = vars(self).get("components_")
        if self._state is None or len(_shape(variances)) != 1 or axes is None:
            return variances
        # It follows `components_` when trailing rows are dropped, and in no other case.
        is_shorter = len(_shape(axes)) == 2 and _shape(axes)[0] < _shape(variances)[0]
        return variances[: _shape(axes)[0]] if is_shorter and self._is_leading() else variances

    @explained_variance_.setter
    def explained_variance_(self, variances: Any) -> None:
        vars(self)["explained_variance_"] = variances

    @property
    def n_components_(self) -> int:
        axes = vars(self).get("components_")
        return self._solved.model.n_components if axes is None else int(_shape(axes)[0])

    @n_components_.setter
    def n_components_(self, count: int) -> None:
        # With more, or before there are any, `components_` will say how many there are.
        if hasattr(self, "components_") and count < self.n_components_:
            axes = self.components_
            self.components_ = axes[:count] if isinstance(axes, list) else axes[:count, :]

    @_Attribute
    def loadings_(self) -> Any:
        map = self._edited().map
        return self._export(map._replace(scale=None).backward(whiten=True), map.dtype)

    @_Attribute
    def rank_(self) -> int:
        return int(self._model("rank_", any_variances=True).map.counted.sum())

    @_Attribute
    def report_(self) -> Report:
        return self._model("report_").report

    @_Attribute
    def n_samples_(self) -> int:
        state = self._fitted
        return (state.fitted.stream or state.model).totals.rows

    n_samples_seen_ = n_samples_

    @_Attribute
    def n_features_in_(self) -> int:
        return self._layout.width

    @_Attribute
    def feature_names_in_(self) -> Host:
        if self._layout.labelling != "names":
            raise AttributeError("feature_names_in_ exists only after a fit on named columns.")
        return np.array(self._layout.labels, dtype=object)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None or {"components_", "mean_"} <= vars(self).keys()

    # The state

    def _adopt(self, state: State | None) -> None:
        """A new fit replaces every attribute, assigned ones too."""
        own = vars(self)
        for name in own.keys() & ATTRIBUTES:
            del own[name]
        own.update(_state=state, _few_rows={})

    @property
    def _fitted(self) -> State:
        if self._state is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    @property
    def _solved(self) -> State:
        state = self._fitted
        try:
            state.model  # noqa: B018
        except TooFewRowsError as error:
            settings = state.fitted.settings
            if self.n_components == settings.n_components:
                raise NotFittedError(f"{error} Or add rows with partial_fit.") from None
            # The user has taken that error's advice.
            settings = settings._replace(n_components=read_n_components(self.n_components))
            self._state = State(state.fitted._replace(settings=settings), state.origin)
            return self._solved
        return state

    # The model, as it has been edited

    @property
    def _layout(self) -> Layout:
        own = vars(self)
        width = (None, *_shape(own["components_"]))[-1] if "components_" in own else None
        if width is None or (self._state and self._state.fitted.layout.width == width):
            layout = self._fitted.fitted.layout
        else:
            layout = Layout(width)
        if own.get("feature_names_in_") is None:
            return layout
        return layout._replace(labels=tuple(map(str, own["feature_names_in_"])), labelling="names")

    def _edits(self) -> dict[str, Host]:
        is_touched = self._state is not None and not vars(self).keys().isdisjoint(EDITABLE)
        return edits.differing(self._solved.model if is_touched else None, vars(self))

    def _edited(self) -> Edited:
        if self._state is None and "components_" in vars(self) and "mean_" not in vars(self):
            raise NotFittedError(
                "components_ was assigned, but mean_ was not. Assign it too, or 0."
            )
        is_handmade = self._state is None and "components_" in vars(self)
        return edits.apply(None if is_handmade else self._solved.model, self._edits())

    def _model(self, result: str, *, any_variances: bool = False) -> Model:
        """For a result that depends on more than the affine map."""
        _, model, changed = self._edited()
        if self._state is None:
            raise NotFittedError(
                f"{result} needs a fit, and this model's attributes were assigned."
            )
        if model is None or (changed and not any_variances):
            raise EditedModelError(
                f"{result} describes the fitted rows, and no longer holds after the edit to "
                f"{' and '.join(changed)}. Flipping signs keeps it, and so does choosing "
                "components along with their variances. transform and inverse_transform follow "
                "any edit."
            )
        return model

    def _is_leading(self) -> bool:
        axes = edits.differing(None, {"components_": vars(self)["components_"]})["components_"]
        fitted = self._solved.model.map.axes[: len(axes)]
        same = axes.shape == fitted.shape and ((axes == fitted).all(1) | (axes == -fitted).all(1))
        return bool(np.all(same))

    def _hand_out(self, name: str) -> Any:
        own = vars(self)
        if name not in own:
            if name == "scale_" and self._state is None and "components_" in own:
                return own.setdefault(name, np.ones(self._layout.width))
            state = self._solved
            own.setdefault(name, state.origin.export(edits.attribute(state.model.map, name)))
        return own[name]

    def _export(self, value: Any, dtype: DType) -> Any:
        origin = HOST if self._state is None else self._state.origin
        exported = origin.export(np.array(value, dtype=dtype))
        return exported[()] if isinstance(exported, np.ndarray) and not exported.ndim else exported

    def _quick_scores(self, rows: Any, whiten: bool) -> Host | None:
        """The scores of a few plain rows, or None if they need a pass."""
        own = vars(self)
        memo = own.get("_few_rows")
        if memo is None:
            return None
        if whiten in memo:
            few_rows, snapshots = memo[whiten]
            for name, array, snapshot in snapshots:
                # This compares the bytes without a copy.
                if own.get(name) is not array or (snapshot and not snapshot.startswith(array)):
                    break
            else:
                return few_rows and few_rows.scores(rows)
        arrays = [own.get(name) for name in (*EDITABLE, "feature_names_in_")]
        if not all(array is None or _can_be_watched(array) for array in arrays):
            return None
        names = (*EDITABLE, "feature_names_in_")
        snapshots = [
            (n, a, a is not None and a.tobytes()) for n, a in zip(names, arrays, strict=True)
        ]
        is_named = self._layout.labelling == "names"
        few_rows = None if is_named else FewRows.of(self._edited().map, whiten)
        memo[whiten] = few_rows, snapshots
        return few_rows and few_rows.scores(rows)


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(value.shape) if hasattr(value, "shape") else np.shape(value)


def _can_be_watched(array: Any) -> bool:
    is_plain = type(array) is np.ndarray and array.dtype.kind == "f"
    return is_plain and array.flags.c_contiguous and array.nbytes <= _LARGEST_SNAPSHOT


ATTRIBUTES = {name for name in vars(FittedAttributes) if name.endswith("_") and name[0] != "_"}
