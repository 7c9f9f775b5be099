"""The result of `PCA.rotate`."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any, Generic, Literal, Self, overload

import numpy as np

from longaxis.api.array_types import ArrayT
from longaxis.api.diagnostics import Diagnostics
from longaxis.dtypes import Array, Host
from longaxis.model.affine import AffineMap
from longaxis.model.factors import Factors, numbered
from longaxis.model.simple_structure import OBLIQUE, RotationMethod
from longaxis.model.summary import Summary
from longaxis.tables.result_labels import new_frame, row_index


class Rotation(Generic[ArrayT]):  # noqa: UP046
    """Components turned towards simple structure, as `PCA.rotate` gives them.

    They span the same subspace as the model's. Later changes to the model do not reach them.

    Attributes
    ----------
    loadings_ : array of shape (n_components, n_features)
        The pattern: the scores times this rebuild the centred, scaled rows. The rows fall by
        their sums of squares, and the largest entry of each is positive.
    correlations_ : array of shape (n_components, n_components)
        Between the scores. For varimax and quartimax it is the identity.
    names_ : tuple of str
        "RC1", "RC2" and so on, until `named` gives others.
    method : "varimax", "quartimax", "promax" or "oblimin"

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from longaxis import PCA
    >>> PCA(2, scale=True).fit(load_iris().data).rotate().loadings_.round(2)
    array([[ 0.96, -0.14,  0.94,  0.93],
           [ 0.05,  0.99, -0.31, -0.26]])
    """

    # As for PCA, pickles name the class by this module.
    __module__ = "longaxis"

    def __init__(self, pca: Diagnostics[ArrayT], turn: Host, method: RotationMethod) -> None:
        self._pca, self._turn, self.method = pca, turn, method
        self.names_ = numbered("RC", len(turn))

    @property
    def loadings_(self) -> ArrayT:
        return self._export(self._factors().loadings)

    @property
    def correlations_(self) -> ArrayT:
        back = np.linalg.inv(self._turn)
        return self._export(back @ back.T if self.method in OBLIQUE else np.eye(len(back)))

    def named(self, names: Sequence[str]) -> Self:
        """The same rotation, with these names in its tables, plots and frames.

        Parameters
        ----------
        names : list of str
            One for each component, all different.

        Returns
        -------
        Rotation

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from longaxis import PCA
        >>> rotation = PCA(2, scale=True).fit(load_iris().data).rotate()
        >>> rotation.named(["size", "sepal width"]).summary().index
        ('size', 'sepal width')
        """
        count = len(self.names_)
        if np.ndim(names) != 1 or not len(names) == len(set(map(str, names))) == count:
            raise ValueError(f"names must be a list of {count} different names, not {names!r}.")
        renamed = copy(self)
        renamed.names_ = tuple(map(str, names))
        return renamed

    @overload
    def transform(self, X: Host) -> Host: ...
    @overload
    def transform[T](self, X: T) -> Any: ...
    def transform(self, X: object) -> object:
        """The standardised scores of X: on the fitted rows, each has a variance of 1.

        Parameters
        ----------
        X : anything that `PCA.transform` takes

        Returns
        -------
        array of shape (..., n_components)
            Or a frame, if the model's `set_output` asks for one.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from longaxis import PCA
        >>> X = load_iris().data
        >>> PCA(2, scale=True).fit(X).rotate().transform(X[:1]).round(2)
        array([[-1.08,  0.91]])
        """
        scores = self._pca._transform(X, self._gains)
        if (library := self._pca._output()) == "default":
            return scores
        return new_frame(library, scores, self.names_, row_index(X))

    def summary(self, of: Literal["components", "loadings", "variables"] = "components") -> Summary:
        """A table of the components, of the loadings, or of all that is known of each variable.

        Parameters
        ----------
        of : "components", "loadings" or "variables", default="components"

        Returns
        -------
        Summary

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from longaxis import PCA
        >>> PCA(2, scale=True).fit(load_iris().data).rotate().summary()["share"].round(2)
        array([0.67, 0.28])
        """
        return self._pca._summary(of, self._factors())

    def __repr__(self) -> str:
        return f"{self.method} rotation\n{self.summary()}"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _factors(self) -> Factors:
        return Factors.rotated(self._pca._model_valid_for("rotate"), self._turn, self.names_)

    def _scores(self, X: object, components: list[int]) -> Array:
        map = self._pca._current_map()
        return self._pca._scores(X, map, self._gains(map)[:, components])

    def _gains(self, map: AffineMap) -> Host:
        return (np.linalg.inv(self._turn) * map.whitening()).T

    def _export(self, values: Host) -> ArrayT:
        return self._pca._required_state.origin.export(
            values.astype(self._pca._current_map().dtype)
        )
