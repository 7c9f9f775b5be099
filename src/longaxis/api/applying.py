"""The methods of PCA that take rows to scores and back."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import TransformerMixin

from longaxis.api.base import Base
from longaxis.api.shortcut import Shortcut
from longaxis.backends.tracing import Steps
from longaxis.dtypes import DType, Host
from longaxis.model import affine, imputation
from longaxis.model.affine import FewRows, is_few_rows
from longaxis.tables.intake import open_table
from longaxis.tables.labelling import with_gaps_from
from longaxis.tables.layout import Layout
from longaxis.tables.leading import as_rows, with_leading
from longaxis.tables.table import Request

STAYS_ON_HOST = (None, "cpu", "auto")


class Applying(Base, TransformerMixin):
    """The mixin makes `set_output` apply to the `transform` that is defined here."""

    def transform(self, X: Any) -> Any:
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

    def inverse_transform(self, X: Any) -> Any:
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

    def impute(self, X: Any) -> Any:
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
        map, (rows, leading) = self._edited().map, as_rows(X)
        with self._open_for(map, rows, fills=True) as table:
            filled = with_leading(table.deliver(imputation.impute(table, map.masked)), leading)
        filled = with_gaps_from(X, filled)
        # Masked arrays and netCDF variables have a mask. Frames have a method of that name.
        is_masked = map.masked and isinstance(filled, np.ndarray) and hasattr(X, "mask")
        return np.ma.masked_invalid(filled) if is_masked else filled

    def _rebuilt(self, scores: Any) -> Any:
        map = self._edited().map
        with open_table(scores, Request(self._resources(), map.width)) as table:
            _check_score_count(table.layout.width, len(map.axes))
            self._check_score_order(table.layout)
            dtype = self._dtype_for(map, table.stored.output)
            rows = affine.inverse_transform(map, table, dtype, self.whiten, self._memo)
            rows = table.deliver(rows)
        return _masking(rows, map.masked)

    def _steps_back(self, given: DType, width: int) -> Steps:
        map = self._edited().map
        _check_score_count(width, len(map.axes))
        return affine.steps_back(map, self._dtype_for(map, given), self.whiten)

    def _quick_scores(self, rows: Host) -> Host | None:
        """None if the rows need a pass."""
        own, whiten = self.__dict__, self.whiten
        shortcuts = own.get("_shortcuts") or self._memo
        shortcut = shortcuts.get(whiten)
        if shortcut is None or not shortcut.is_current(own):
            shortcut = shortcuts[whiten] = Shortcut.of(own, self._few_rows)
        return shortcut and shortcut.few_rows and shortcut.few_rows.scores(rows)

    def _few_rows(self) -> FewRows | None:
        map = self._edited().map
        dtype = self._state.fitted.settings.dtype if self._state else None
        # The pass warns about missing names, and converts the type of the results.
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


def _check_score_count(given: int, expected: int) -> None:
    if given != expected:
        raise ValueError(
            f"X has {given} columns, but the model has {expected} components. "
            "inverse_transform takes scores, as transform returns them."
        )


def _masking(rows: Any, columns: tuple[int, ...]) -> Any:
    if not (columns and isinstance(rows, np.ndarray)):
        return rows
    masked = np.ma.array(rows)
    masked[..., list(columns)] = np.ma.masked
    return masked
