"""The methods of PCA that take rows to scores and back, and how all methods open their input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, overload

import numpy as np
from sklearn.utils.validation import validate_data

from longaxis.api.array_types import ArrayT
from longaxis.api.parameters import read_missing, read_resources
from longaxis.api.shortcut import Shortcut
from longaxis.api.stateful import Stateful
from longaxis.backends import tracing
from longaxis.backends.affine_steps import AffineSteps, MakeAffineSteps
from longaxis.dtypes import Array, DType, Host, stored_as
from longaxis.model import affine, imputation
from longaxis.model.affine import AffineMap, FewRows, is_few_rows
from longaxis.model.edits import EditedModelError
from longaxis.runners.runner import Resources
from longaxis.tables.data_array import is_labelled
from longaxis.tables.gap_checks import may_have_gaps
from longaxis.tables.intake import open_columns, open_table
from longaxis.tables.layout import Layout
from longaxis.tables.leading_axes import as_rows, with_leading
from longaxis.tables.result_labels import new_frame, row_index, with_gaps_from
from longaxis.tables.table import Request, Table
from longaxis.tables.wrapped import ignoring_gaps_in

STAYS_ON_HOST = (None, "cpu", "auto")
_UNFRAMED = "Call `pca.set_output(transform='default')` first."


class Applying(Stateful[ArrayT]):
    @overload
    def transform(self, X: Host) -> Host: ...
    @overload
    def transform[T](self, X: T) -> Any: ...
    def transform(self, X: Any) -> object:
        """The scores of X: its centred, scaled rows in the basis of the components.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (..., n_features)

        Returns
        -------
        array of shape (..., n_components)
            In the library and on the device of X. Gradients flow through it to X.

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X).transform([[3, 5]])
        array([[3.]])
        """
        if self.device in STAYS_ON_HOST and is_few_rows(X):
            scores = self._quick_scores(X)
            if scores is not None:
                return scores
        return self._with_row_labels(X, self._transform(X, self._gains))

    @overload
    def inverse_transform(self, X: Host) -> Host: ...
    @overload
    def inverse_transform[T](self, X: T) -> Any: ...
    def inverse_transform(self, X: object) -> object:
        """Rows in the original units, from their scores.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (..., n_components)

        Returns
        -------
        array of shape (..., n_features)
            Columns that were masked in the fit are masked, or NaN in a library without masks.

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X).inverse_transform([[3]])
        array([[3., 0.]])
        """
        return self._mapped(X, self._rebuilt, self._steps_back)

    @overload
    def impute(self, X: Host) -> Host: ...
    @overload
    def impute[T](self, X: T) -> Any: ...
    def impute(self, X: object) -> object:
        """X with each gap filled by its mean under the model, given the rest of its row.

        Any fitted model can do this, whatever its `missing`.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (..., n_features)

        Returns
        -------
        array of shape (..., n_features)
            A frame or a DataArray stays one, with its labels. All other entries are as they were.

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[0, 0], [1, 2], [2, 4], [3, 6], [4, None]]
        >>> PCA(1, missing="impute").fit(X).impute(X)[-1].round(3)
        array([4., 8.])
        """
        map, (rows, leading) = self._current_map(), as_rows(X)
        with self._open_for(map, rows, fills=True) as table:
            filled = with_leading(table.deliver(imputation.impute(table, map.masked)), leading)
        filled = with_gaps_from(X, filled)
        # Masked arrays and netCDF variables have a mask. Frames have a method of that name.
        is_masked = map.masked and isinstance(filled, np.ndarray) and hasattr(X, "mask")
        return np.ma.masked_invalid(filled) if is_masked else filled

    def _rebuilt(self, scores: object) -> Array:
        map = self._current_map()
        with open_table(scores, Request(self._resources(), map.width)) as table:
            _check_score_count(table.layout.width, len(map.axes))
            self._check_score_order(table.layout)
            dtype = self._dtype_for(map, table.stored.output)
            rows = affine.inverse_transform(map, table, dtype, self.whiten, self._memo)
            rows = table.deliver(rows)
        return _masking(rows, map.masked)

    def _steps_back(self, given: DType, width: int) -> AffineSteps:
        map = self._current_map()
        _check_score_count(width, len(map.axes))
        return affine.steps_back(map, self._dtype_for(map, given), self.whiten)

    def _quick_scores(self, rows: Host) -> Host | None:
        """The scores of a few rows by one product, or None if they must be opened as a table."""
        own, whiten = self.__dict__, self.whiten
        shortcuts = own.get("_shortcuts") or self._memo
        shortcut = shortcuts.get(whiten)
        if shortcut is None or not shortcut.is_current(own):
            shortcut = shortcuts[whiten] = Shortcut.of(own, self._few_rows)
        return shortcut and shortcut.few_rows and shortcut.few_rows.scores(rows)

    def _few_rows(self) -> FewRows | None:
        map = self._current_map()
        dtype = self._state.settings.dtype if self._state else None
        # Only the full route warns about missing column names, and converts the result's type.
        if self._layout.labelling == "names" or (dtype or map.dtype) != map.dtype:
            return None
        return FewRows.of(map, self.whiten)

    def _check_score_order(self, layout: Layout) -> None:
        if layout.labels is None:
            return
        expected = tuple(self.get_feature_names_out())
        if layout.labels != expected and sorted(layout.labels) == sorted(expected):
            raise ValueError(
                f"The score columns are out of order. Select them as {list(expected)}."
            )

    def _with_row_labels(self, X: object, scores: Array) -> object:
        """Give pandas output the row labels of a DataArray, which scikit-learn would drop."""
        if self._output() != "pandas" or not is_labelled(X):
            return scores
        return new_frame("pandas", scores, range(scores.shape[1]), row_index(X))

    def _dtype_for(self, map: AffineMap, given: DType) -> DType:
        """The type of the results. `given` is the type that the input alone would call for."""
        chosen = self._state.settings.dtype if self._state else None
        return chosen or np.promote_types(map.dtype, given)

    def _scores(self, X: object, map: AffineMap, gains: Host | None) -> Array:
        with self._open_for(map, X) as table:
            dtype = self._dtype_for(map, table.stored.output)
            return table.deliver(affine.transform(map, table, dtype, gains, memo=self._memo))

    @tracing.uncompiled
    def _transform(self, X: Any, gains_of: Callable[[AffineMap], Host | None]) -> Any:
        """The scores of X of any shape, with their gradient. The caller may put them in a frame."""
        fills = read_missing(self.missing)
        is_framed = self._output() != "default"

        def scores(rows: object) -> Array:
            map = self._current_map()
            return self._scores(rows, map, gains_of(map))

        def steps(given: DType, width: int) -> AffineSteps:
            map = self._current_map()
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
    def _mapped(self, X: Any, compute: Callable[[object], Array], steps: MakeAffineSteps) -> Any:
        """Apply an affine map to the last axis of X.

        `compute` applies it to a matrix of rows. `steps` describes the same map as plain array
        operations, from which PyTorch and JAX can make a trace or a gradient.
        """
        if tracing.is_traced(X):
            return tracing.record(X, steps)
        rows, leading = as_rows(X)
        result = with_leading(compute(rows), leading)
        if not tracing.wants_gradient(X):
            return result
        return tracing.with_gradient(
            X, result, steps(stored_as(X.dtype).output, X.shape[-1]).matrix
        )

    # Opening input

    def _resources(self) -> Resources:
        return read_resources(self.device, self.memory_limit, self.progress)

    def _open_for(
        self, map: AffineMap, X: object, *, fills: bool = False, spares: bool = False
    ) -> AbstractContextManager[Table]:
        """Open X as a table that the map can be applied to.

        Gaps are filled if `fills` or the `missing` parameter says so. Otherwise they are ignored
        in the columns that the model leaves out. With `spares`, which is for callers that give
        some rows a weight of 0, nulls are read as NaN and are not refused at once.
        """
        fills, vectors = fills or read_missing(self.missing), max(len(map.axes), 1)
        # Columns that the fit left out still count if an edit has given them a part in the axes.
        ignored = map.left_out if map.left_out and not map.axes[:, map.left_out].any() else ()
        takes_gaps = fills or spares or bool(ignored and map.weightless)
        table = self._open_checked(X, Request(self._resources(), vectors, takes_gaps))
        if fills:
            return self._filling(map, table)
        return ignoring_gaps_in(table, ignored) if ignored else table

    @contextmanager
    def _filling(self, map: AffineMap, table: Table) -> Iterator[Table]:
        """The table stays open from the search for gaps on, so a GPU gets the data only once."""
        with table:
            yield self._filled(map, table) if may_have_gaps(table) else table

    def _filled(self, map: AffineMap, table: Table) -> Table:
        if self._state is None or self._state.fitted.layout.width != map.width:
            raise EditedModelError(
                "Filling gaps needs a fit of the columns that components_ was assigned for."
            )
        state = self._solved_state
        # The values that fill the gaps move along with an edited mean.
        normal, moved = state.gap_model, map.centre - state.model.map.centre
        normal = normal._replace(mean=normal.mean + np.nan_to_num(moved))
        return imputation.filled(table, normal.for_passes_over(table, self._memo))

    def _open_checked(self, X: object, request: Request) -> Table:
        """Open X, and check that it has the columns of the model, if there is one."""
        table = open_columns(X, request)
        if self.__sklearn_is_fitted__() and (seen := table.layout) != (fitted := self._layout):
            named = {layout.labelling == "names" for layout in (seen, fitted)}
            is_frame = hasattr(X, "iloc") and seen.labels != fitted.labels
            if len(named) == 2 or (named == {True} and is_frame):
                # Programs expect scikit-learn's own warnings and errors about column names.
                validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
            fitted.check(seen, "X")
        return table


def _check_score_count(given: int, expected: int) -> None:
    if given != expected:
        raise ValueError(
            f"X has {given} columns, but the model has {expected} components. "
            "inverse_transform takes scores, as transform returns them."
        )


def _masking(rows: Array, columns: tuple[int, ...]) -> Array:
    if not (columns and isinstance(rows, np.ndarray)):
        return rows
    masked = np.ma.array(rows)
    masked[..., list(columns)] = np.ma.masked
    return masked
