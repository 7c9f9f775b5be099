"""All that a PCA holds between calls, and how that is read, replaced, copied and pickled."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.exceptions import NotFittedError

from longaxis.api import saving
from longaxis.api.array_types import ArrayT
from longaxis.api.parameters import Seed, is_count, read_n_components
from longaxis.api.sklearn_base import SklearnBase
from longaxis.api.state import State
from longaxis.backends.cuda.copies import Memo
from longaxis.backends.libraries import HOST, Origin, to_host
from longaxis.backends.tracing import is_traced
from longaxis.dtypes import Host
from longaxis.fit.engine import TooFewRowsError
from longaxis.model import density, edits, format_1
from longaxis.model.affine import AffineMap
from longaxis.model.edits import AXES, EDITABLE, MEAN, SCALE, VARIANCES, Edited, EditedModelError
from longaxis.model.record import Model
from longaxis.model.report import Report
from longaxis.tables.layout import Layout

_NEED_ROWS = ("singular_values_", "control_limits")
_UNSHARED = ("_shortcuts", "_own_lock")
"""The keys of the memo and the lock, of which every copy of an estimator gets its own."""


class UnknownRowsError(ValueError, AttributeError):
    """A result needs the number of rows behind a covariance. `hasattr` takes that as a no."""


def unknown_rows(result: str) -> UnknownRowsError:
    return UnknownRowsError(
        f"{result} needs the number of rows. Pass it to fit_covariance as n_samples."
    )


class _Attribute[T]:
    """A fitted attribute. It is read from the fit, unless the user has assigned a value."""

    def __init__(self, read: Callable[[Stateful[Any]], T]) -> None:
        self._read = read

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, pca: Stateful[Any] | None, owner: type | None = None) -> T:
        if pca is None:
            return self  # type: ignore[return-value]
        return vars(pca)[self._name] if self._name in vars(pca) else self._read(pca)

    def __set__(self, pca: Stateful[Any], value: object) -> None:
        vars(pca)[self._name] = value

    def __delete__(self, pca: Stateful[Any]) -> None:
        vars(pca).pop(self._name, None)


class _Derived[T](_Attribute[T]):
    """An attribute that is computed from the edited model each time it is read."""

    def __init__(
        self, derive: Callable[[Model], ArrayLike], *, any_variances: bool = False
    ) -> None:
        def read(pca: Stateful) -> Any:
            model = pca._model_valid_for(self._name, any_variances=any_variances)
            # A variance can be too large for its type when the deviation is not.
            with np.errstate(over="ignore"):
                return pca._required_state.origin.export(np.array(derive(model), model.map.dtype))

        super().__init__(read)


class _Scalar(_Derived[object]):
    """A NumPy scalar, or in any other library an array without axes."""

    @overload
    def __get__(self, pca: Stateful[Host] | None, owner: type | None = ...) -> np.float64: ...
    @overload
    def __get__[T](self, pca: Stateful[T] | None, owner: type | None = ...) -> T: ...
    def __get__(self, pca: Stateful[Any] | None, owner: type | None = None) -> object:
        value = super().__get__(pca)
        is_computed = pca is not None and self._name not in vars(pca)
        return value[()] if is_computed and isinstance(value, np.ndarray) else value


def _repeats_choice(pca: Stateful, given: object, shown: object) -> bool:
    """Whether `given` is `shown`, indexed in the way that `components_` already has been.

    Programs for scikit-learn choose components by indexing each attribute in turn. Here the other
    attributes follow `components_` at once, so such an assignment would apply the index twice. The
    two classes below therefore ignore it.
    """
    fitted = pca._solved_state.model.map.axes
    rows = edits.fitted_rows(np.atleast_2d(to_host(pca.components_)), fitted)
    if rows is None or np.array_equal(rows, np.arange(len(fitted))):
        return False
    values, candidates = to_host(shown), [rows[rows < len(rows)]]
    if np.array_equal(rows, np.arange(len(rows))):
        # The index may have counted from the end, as in [:-1].
        candidates.append(rows[: len(rows) - len(fitted)])
    return any(np.array_equal(to_host(given), values[each]) for each in candidates)


class _PerComponent[T](_Derived[T]):
    def __set__(self, pca: Stateful[Any], value: object) -> None:
        with suppress(NotFittedError, EditedModelError, UnknownRowsError):
            is_ours = AXES in vars(pca) and self._name not in vars(pca)
            if is_ours and _repeats_choice(pca, value, self._read(pca)):
                return
        super().__set__(pca, value)


class _Variances[T](_Attribute[T]):
    def __get__(self, pca: Stateful[Any] | None, owner: type | None = None) -> T:
        # The variances of dropped axes are only hidden, in case those axes are assigned again.
        variances, count = super().__get__(pca), self._shortened_to(pca)
        return variances if count is None else variances[:count]  # type: ignore[index]

    def __set__(self, pca: Stateful[Any], value: object) -> None:
        count = self._shortened_to(pca)
        is_shorter = count is not None and _shape_of(value) < (count,)
        if is_shorter and _repeats_choice(pca, value, self.__get__(pca)):
            return
        super().__set__(pca, value)

    def _shortened_to(self, pca: Stateful | None) -> int | None:
        """How many variances remain if the last axes were dropped, and otherwise None."""
        if pca is None or pca._state is None or AXES not in vars(pca):
            return None
        return edits.variance_count(pca._solved_state.model, pca._edits())


class Stateful(SklearnBase, Generic[ArrayT]):  # noqa: UP046
    """The base of PCA that holds all of its state, apart from the parameters.

    There are four things, which all lie in the instance's `__dict__`:

    - `_state` is the fit, or None before one. It is never changed, only replaced whole.
    - The edits are the fitted attributes that the user has assigned or changed in place. The four
      in `EDITABLE` are handed out as copies and kept, so that `_edits` can compare them to the fit.
    - `_memo` holds what saves later calls work, such as copies of the axes on a GPU.
    - `_lock` keeps one thread from replacing the fit while another compares the edits to it.

    Every way to fit ends in `_adopt`, which installs the new fit and drops the edits and the memo.

    The other classes hold nothing, and only add methods. `Applying` opens input and takes rows to
    scores and back, `Diagnostics` builds distances, likelihoods and summaries on that, `Exporting`
    hands the model to other libraries, and `PCA` has the parameters and makes models.
    """

    _state: State | None = None

    # These are the parameters that the bases read. `PCA.__init__` sets them.
    n_components: Any
    whiten: bool
    missing: str
    device: Any
    memory_limit: int | str | None
    progress: bool | None
    random_state: Seed

    @property
    def _lock(self) -> threading.RLock:
        # It is made on first use, since scikit-learn lets `__init__` set only the parameters.
        return vars(self).get("_own_lock") or vars(self).setdefault("_own_lock", threading.RLock())

    @property
    def _memo(self) -> Memo:
        # Whoever reads an entry first checks that what it was made from has not changed.
        return vars(self).setdefault("_shortcuts", {})

    # Replacing, copying and pickling the state

    def _adopt(self, state: State | None) -> None:
        """Install a new fit. It replaces every fitted attribute, assigned ones too."""
        own = self.__dict__
        with self._lock:
            for name in own.keys() & _ATTRIBUTES:
                del own[name]
            own.update(_state=state, _shortcuts={})

    def _with(self, state: State | None) -> Self:
        """A new estimator with these parameters and that fit."""
        # `__init__` is not called, since that of a subclass may take other arguments.
        new = object.__new__(type(self))
        for name, value in vars(self).copy().items():
            if name not in _UNSHARED:
                new.__dict__[name] = value.copy() if isinstance(value, dict) else value
        new._adopt(state)
        return new

    def _copied_to(self, origin: Origin) -> Self:
        """A copy with the same edits, whose attributes are arrays of that library and device."""
        with self._lock:
            changes = {name: origin.export(value.copy()) for name, value in self._edits().items()}
            new = self._with(self._state and State(self._state.known(), origin))
        assigned = (vars(self).keys() & _ATTRIBUTES).difference(EDITABLE)
        new.__dict__.update({name: vars(self)[name] for name in assigned}, **changes)
        return new

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds only NumPy arrays, so that it opens without the data's library."""
        with self._lock:
            own, changes = dict(super().__getstate__()), self._edits()
            fit = self._state
        kept = {name: value for name, value in own.items() if name not in (*EDITABLE, *_UNSHARED)}
        state = fit and saving.pickled(fit.without_rows())
        return {**kept, **saving.portable(own), **changes, "_state": state}

    def __setstate__(self, saved: dict[str, object]) -> None:
        state = saved.get("_state") and State(saving.unpickled(saved["_state"]))
        super().__setstate__(
            {**format_1.LATER_PARAMETERS, **saved, "_state": state, "_shortcuts": {}}
        )

    def __copy__(self) -> Self:
        return self._copied_to(self._state.origin if self._state else HOST)

    # Reading the fit, without the edits

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None or {AXES, MEAN} <= vars(self).keys()

    @property
    def _required_state(self) -> State:
        """The fit, or a NotFittedError. A stream of batches may not have been decomposed yet."""
        if self._state is not None:
            return self._state
        if AXES not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        if MEAN not in vars(self):
            raise NotFittedError("components_ was assigned, but mean_ was not. Assign it, or 0.")
        raise NotFittedError(
            "This needs a fit, and the model's attributes were assigned without one. They serve "
            "for transform and inverse_transform."
        )

    @property
    def _solved_state(self) -> State:
        """The fit, with any stream decomposed, so that reading its `model` cannot fail."""
        state = self._required_state
        try:
            state.model  # noqa: B018
        except TooFewRowsError as error:
            settings = state.settings
            if self.n_components == settings.n_components:
                raise NotFittedError(f"{error} Or add rows with partial_fit.") from None
            # The user has changed n_components since, as that error advises, so try it.
            settings = settings._replace(n_components=read_n_components(self.n_components))
            self._state = State(state.fitted._replace(settings=settings), state.origin)
            return self._solved_state
        return state

    @property
    def _model_before_edits(self) -> Model | None:
        """The fitted model, or None if the user assigned the attributes and never fitted."""
        is_assigned = self._state is None and self.__sklearn_is_fitted__()
        return None if is_assigned else self._solved_state.model

    # Reading the fit, with the edits

    def _edits(self) -> dict[str, Host]:
        """The editable attributes that differ from the fitted ones, as NumPy arrays."""
        # A stream is not decomposed without need, since it may still have too few rows for that.
        is_touched = self._state is not None and not vars(self).keys().isdisjoint(EDITABLE)
        model = self._solved_state.model if is_touched else None
        return edits.differing(model, vars(self), self._memo)

    def _apply_edits(self) -> Edited:
        """The map that the attributes now describe, and as much of the model as still holds."""
        with self._lock:
            return edits.apply(self._model_before_edits, self._edits())

    def _current_map(self) -> AffineMap:
        """The map from rows to scores. It follows every edit, and needs no fit."""
        return self._apply_edits().map

    def _model_valid_for(self, result: str, *, any_variances: bool = False) -> Model:
        """The edited model, or an error that names `result` if the edits have made it untrue.

        With `any_variances`, the result follows edited variances too, so those are accepted.
        """
        with self._lock:
            _, model, changed = edits.apply(self._solved_state.model, made := self._edits())
        if model is None or (changed and not any_variances):
            if changed == (VARIANCES,) and VARIANCES not in made:
                changed = (f"{AXES}, whose rows no longer match {VARIANCES}",)
            raise EditedModelError(
                f"{result} describes the fitted rows, and no longer holds after the edit to "
                f"{' and '.join(changed)}. Flipping signs keeps it, and so does choosing "
                "components along with their variances. transform and inverse_transform follow "
                "any edit."
            )
        if result in _NEED_ROWS and not model.knows_rows:
            raise unknown_rows(result)
        return model

    @property
    def _layout(self) -> Layout:
        """The columns that input must have, which assigned attributes can change."""
        shape, names = _shape_of(vars(self).get(AXES)), vars(self).get("feature_names_in_")
        if len(shape) == 2 and (self._state is None or self._state.fitted.layout.width != shape[1]):
            layout = Layout(shape[1])
        else:
            layout = self._required_state.fitted.layout
        if names is None:
            return layout
        if len(names) != layout.width:
            raise EditedModelError(
                f"feature_names_in_ has {len(names)} names, but the model has {layout.width} "
                "columns."
            )
        return layout._replace(labels=tuple(map(str, names)), labelling="names")

    def _density_model_for(self, result: str) -> Model:
        """The edited model, checked for use as the normal distribution of probabilistic PCA."""
        model = self._model_valid_for(result, any_variances=True)
        model.map.checked_deviations()
        if model.n_components > model.dimensions:
            # Models of format 1 have a component for each masked column too.
            model = model.selected(np.arange(model.dimensions))
        assigned = vars(self).get("noise_variance_")
        if assigned is None or np.isclose(float(assigned), model.noise_deviation**2, atol=0):
            return model
        raise EditedModelError(
            f"{result} uses the fitted noise, and not the noise_variance_ that was assigned. "
            "Delete that attribute to go on."
        )

    def _gains(self, map: AffineMap) -> Host | None:
        """What each score is multiplied by, or None without whitening."""
        return map.whitening() if self.whiten else None

    def _output(self) -> str:
        """The container that `transform` returns: "default", "pandas" or "polars"."""
        return self._own_output() or get_config()["transform_output"]

    def _own_output(self) -> str | None:
        """What was passed to `set_output`, if it was called."""
        return getattr(self, "_sklearn_output_config", {}).get("transform")

    # The fitted attributes

    components_ = _Attribute[ArrayT](lambda self: self._hand_out(AXES))
    mean_ = _Attribute[ArrayT](lambda self: self._hand_out(MEAN))
    scale_ = _Attribute[ArrayT](lambda self: self._hand_out(SCALE))
    explained_variance_ = _Variances[ArrayT](lambda self: self._hand_out(VARIANCES))

    explained_variance_ratio_ = _PerComponent[ArrayT](lambda model: model.shares)
    singular_values_ = _PerComponent[ArrayT](lambda model: model.report.singular_values)
    loadings_ = _Derived[ArrayT](lambda model: model.map.axes * model.map.deviations[:, None])
    noise_variance_ = _Scalar(
        lambda model: np.square(density.noise_deviation(model)), any_variances=True
    )
    rank_ = _Attribute[int](lambda self: int(self._model_valid_for("rank_").map.counted.sum()))
    report_ = _Attribute[Report](lambda self: self._model_valid_for("report_").report)
    n_samples_ = _Attribute[int](lambda self: self._rows("n_samples_"))
    n_samples_seen_ = _Attribute[int](lambda self: self._rows("n_samples_seen_"))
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
        shape = _shape_of(vars(self).get(AXES))
        return int(shape[0]) if shape else self._solved_state.model.n_components

    @n_components_.setter
    def n_components_(self, count: int) -> None:
        if not is_count(count):
            raise ValueError(f"n_components_ must be a whole number, not {count!r}.")
        # Only a lower count has an effect. Otherwise the count follows from components_.
        if not hasattr(self, AXES) or count >= self.n_components_:
            return
        if VARIANCES in self._edits():
            self.explained_variance_ = self.explained_variance_[:count]  # type: ignore[index]
        axes: Any = self.components_
        # The array API needs an index for each axis, and lists and frames take only one.
        self.components_ = axes[:count, :] if hasattr(axes, "__dlpack__") else axes[:count]

    @property
    def _n_features_out(self) -> int:
        """scikit-learn's `get_feature_names_out` makes this many names."""
        return self.n_components_

    def _rows(self, name: str) -> int:
        state = self._required_state
        if state.fitted.model and not state.fitted.model.knows_rows:
            raise unknown_rows(name)
        return state.rows

    def _hand_out(self, name: str) -> Any:
        """A copy of an editable attribute. It is kept, so that edits in place can be seen."""
        with self._lock:
            if name == SCALE and self._model_before_edits is None:
                value = np.ones(self._layout.width)
            else:
                state = self._solved_state
                value = state.origin.export(edits.attribute(state.model.map, name).copy())
            # A value made while PyTorch or JAX traces a function is invalid after the trace.
            return value if is_traced(value) else vars(self).setdefault(name, value)


_ATTRIBUTES = {name for name in vars(Stateful) if name.endswith("_") and name[0] != "_"}


def _shape_of(value: Any) -> tuple[int, ...]:
    """Like `np.shape`, but it never moves an array from its device."""
    return tuple(value.shape) if hasattr(value, "shape") else np.shape(value)
