"""What the parts of PCA share: its state, the user's edits to it, and how input is opened."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from longaxis.api.parameters import read_missing, read_n_components, read_resources
from longaxis.api.state import State
from longaxis.backends import tracing
from longaxis.backends.cuda.copies import Memo
from longaxis.dtypes import DType, Host, stored_as
from longaxis.fit.engine import TooFewRowsError
from longaxis.model import affine, edits, imputation, summary
from longaxis.model.affine import AffineMap
from longaxis.model.edits import AXES, EDITABLE, MEAN, Edited, EditedModelError
from longaxis.model.factors import Factors
from longaxis.model.record import Model
from longaxis.model.summary import Summary
from longaxis.runners.runner import Resources
from longaxis.tables.gaps import may_have_gaps
from longaxis.tables.intake import open_columns
from longaxis.tables.labelled import is_labelled
from longaxis.tables.labelling import new_frame, row_index
from longaxis.tables.layout import Layout
from longaxis.tables.leading import as_rows, with_leading
from longaxis.tables.table import Request, Table
from longaxis.tables.wrapped import ignoring_gaps_in

_UNFRAMED = "Call `pca.set_output(transform='default')` first."


class Base:
    _state: State | None = None
    n_components: Any
    missing: str
    whiten: bool
    device: Any
    memory_limit: int | str | None
    progress: bool | None

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None or {AXES, MEAN} <= vars(self).keys()

    @property
    def _lock(self) -> threading.RLock:
        """Held while the state and the attributes that were read from it must agree."""
        return vars(self).get("_own_lock") or vars(self).setdefault("_own_lock", threading.RLock())

    @property
    def _memo(self) -> Memo:
        """What saves later calls work. Each entry is checked against what it was made from."""
        return vars(self).setdefault("_shortcuts", {})

    # The fit

    @property
    def _fitted(self) -> State:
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
    def _solved(self) -> State:
        """The state, once its model has been found."""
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

    # The fit, as it has been edited

    @property
    def _unedited(self) -> Model | None:
        """None for a model that consists of assigned attributes."""
        return None if self._state is None and self.__sklearn_is_fitted__() else self._solved.model

    def _edits(self) -> dict[str, Host]:
        # Pickling an untouched stream must not decompose it: it may have too few rows.
        is_touched = self._state is not None and not vars(self).keys().isdisjoint(EDITABLE)
        return edits.differing(self._solved.model if is_touched else None, vars(self), self._memo)

    def _edited(self) -> Edited:
        with self._lock:
            return edits.apply(self._unedited, self._edits())

    def _model(self, result: str, *, any_variances: bool = False) -> Model:
        """For a result that depends on more than the affine map."""
        with self._lock:
            _, model, changed = edits.apply(self._solved.model, self._edits())
        if model is None or (changed and not any_variances):
            raise EditedModelError(
                f"{result} describes the fitted rows, and no longer holds after the edit to "
                f"{' and '.join(changed)}. Flipping signs keeps it, and so does choosing "
                "components along with their variances. transform and inverse_transform follow "
                "any edit."
            )
        return model

    @property
    def _layout(self) -> Layout:
        shape, names = shape_of(vars(self).get(AXES)), vars(self).get("feature_names_in_")
        if len(shape) == 2 and (self._state is None or self._state.fitted.layout.width != shape[1]):
            layout = Layout(shape[1])
        else:
            layout = self._fitted.fitted.layout
        if names is None:
            return layout
        if len(names) != layout.width:
            raise EditedModelError(
                f"feature_names_in_ has {len(names)} names, but the model has {layout.width} "
                "columns."
            )
        return layout._replace(labels=tuple(map(str, names)), labelling="names")

    def _distribution(self, result: str) -> Model:
        model = self._model(result, any_variances=True)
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

    def _summary(self, of: str, factors: Factors) -> Summary:
        model, labels = self._model("summary"), self._layout.labels
        if of == "components":
            return summary.components(model, factors)
        if of == "loadings":
            return summary.loadings(model, factors, labels)
        if of == "variables":
            return summary.variables(factors, labels, centred=self._fitted.fitted.settings.center)
        raise ValueError(f"summary takes 'components', 'loadings' or 'variables', not {of!r}.")

    def _output(self) -> str:
        """The choice of `set_output`, or scikit-learn's own."""
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        return chosen or get_config()["transform_output"]

    def _with_row_labels(self, X: Any, scores: Any) -> Any:
        """`set_output` keeps the index of a pandas result, but takes none from a DataArray."""
        if self._output() != "pandas" or not is_labelled(X):
            return scores
        return new_frame("pandas", scores, range(scores.shape[1]), row_index(X))

    # Input

    def _resources(self) -> Resources:
        return read_resources(self.device, self.memory_limit, self.progress)

    def _dtype_for(self, map: AffineMap, given: DType) -> DType:
        """`given` is the type of results that the input alone would get."""
        chosen = self._state.fitted.settings.dtype if self._state else None
        return chosen or np.promote_types(map.dtype, given)

    def _scores(self, X: Any, map: AffineMap, gains: Host | None) -> Any:
        with self._open_for(map, X) as table:
            dtype = self._dtype_for(map, table.stored.output)
            return table.deliver(affine.transform(map, table, dtype, gains, memo=self._memo))

    def _gains(self, map: AffineMap) -> Host | None:
        return map.whitening() if self.whiten else None

    @tracing.uncompiled
    def _transform(self, X: Any, gains_of: Callable[[AffineMap], Host | None]) -> Any:
        """The scores of (..., d), with the gradient. `set_output` may make a frame of them."""
        fills = read_missing(self.missing)
        is_framed = self._output() != "default"

        def scores(rows: Any) -> Any:
            map = self._edited().map
            return self._scores(rows, map, gains_of(map))

        def steps(given: DType, width: int) -> tracing.Steps:
            map = self._edited().map
            self._layout.check(Layout(width), "X")
            return affine.steps(map, self._dtype_for(map, given), gains_of(map))

        if (fills or is_framed) and tracing.is_traced(X):
            raise TypeError(
                "A traced X has no values, so its gaps cannot be filled. For complete rows, call "
                "`pca.set_params(missing='raise')` first."
                if fills
                else f"A traced X cannot become a frame. {_UNFRAMED}"
            )
        if is_framed:
            if (leading := as_rows(X)[1]) is not None:
                raise ValueError(
                    f"set_output asks for a frame, which cannot have leading axes {leading}. "
                    + _UNFRAMED
                )
            return scores(X)
        if fills and tracing.wants_gradient(X) and X.isnan().any():
            raise ValueError("Filling gaps has no gradient. Pass `X.detach()`.")
        return self._mapped(X, scores, steps)

    @tracing.uncompiled
    def _mapped(self, X: Any, compute: Callable[[Any], Any], steps: tracing.MakeSteps) -> Any:
        """An affine map of X's last axis. `compute` applies it in a pass, and `steps` spell it."""
        if tracing.is_traced(X):
            return tracing.record(X, steps)
        rows, leading = as_rows(X)
        result = with_leading(compute(rows), leading)
        if not tracing.wants_gradient(X):
            return result
        return tracing.with_gradient(
            X, result, steps(stored_as(X.dtype).output, X.shape[-1]).matrix
        )

    def _open_for(
        self, map: AffineMap, X: Any, *, fills: bool = False, spares: bool = False
    ) -> AbstractContextManager[Table]:
        """To apply the map. Gaps are filled, or ignored in the columns that count for nothing.

        A caller that `spares` some rows gets their nulls as NaN, and not an error.
        """
        fills, vectors = fills or read_missing(self.missing), max(len(map.axes), 1)
        # An edit can give those columns a part in the axes.
        ignored = map.left_out if map.left_out and not map.axes[:, map.left_out].any() else ()
        takes_gaps = fills or spares or bool(ignored and map.weightless)
        table = self._open_checked(X, Request(self._resources(), vectors, takes_gaps))
        if fills:
            return self._filling(map, table)
        return ignoring_gaps_in(table, ignored) if ignored else table

    @contextmanager
    def _filling(self, map: AffineMap, table: Table) -> Iterator[Table]:
        """Entered once, so that what the search for gaps brings to a card stays there."""
        with table:
            yield self._filled(map, table) if may_have_gaps(table) else table

    def _filled(self, map: AffineMap, table: Table) -> Table:
        if self._state is None or self._state.fitted.layout.width != map.width:
            raise EditedModelError(
                "Filling gaps needs a fit of the columns that components_ was assigned for."
            )
        normal, moved = self._solved.gap_model, map.centre - self._solved.model.map.centre
        normal = normal._replace(mean=normal.mean + np.nan_to_num(moved))
        return imputation.filled(table, normal.for_passes_over(table, self._memo))

    def _open_checked(self, X: Any, request: Request) -> Table:
        table = open_columns(X, request)
        if self.__sklearn_is_fitted__() and (seen := table.layout) != (fitted := self._layout):
            named = {layout.labelling == "names" for layout in (seen, fitted)}
            is_frame = hasattr(X, "iloc") and seen.labels != fitted.labels
            if len(named) == 2 or (named == {True} and is_frame):
                # Its warnings and errors about names are the ones that programs expect.
                validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
            fitted.check(seen, "X")
        return table


def shape_of(value: Any) -> tuple[int, ...]:
    """Without moving an array from its device."""
    return tuple(value.shape) if hasattr(value, "shape") else np.shape(value)
