"""The methods of PCA that hand its map to programs without longaxis."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, NamedTuple

import numpy as np

from longaxis.api.array_types import ArrayT
from longaxis.api.parameters import read_dtype
from longaxis.api.stateful import Stateful
from longaxis.backends.libraries import HOST
from longaxis.dtypes import F32, F64
from longaxis.model.affine import rounded

if TYPE_CHECKING:
    from onnx import ModelProto
    from sklearn.pipeline import Pipeline


class Affine(NamedTuple, Generic[ArrayT]):  # noqa: UP046
    """`transform(X)` is `X @ weight.T + bias`. The layout is that of `torch.nn.Linear`.

    Attributes
    ----------
    weight : array of shape (n_components, n_features)
    bias : array of shape (n_components,)

    Examples
    --------
    >>> from longaxis import PCA
    >>> PCA(1).fit([[1, 5], [3, 5]]).affine()
    Affine(weight=array([[1., 0.]]), bias=array([-2.]))
    """

    weight: ArrayT
    bias: ArrayT


class Exporting(Stateful[ArrayT]):
    def affine(self, dtype: object = None) -> Affine[ArrayT]:
        """`transform` as one matrix and one vector, with centring, scaling and whitening in them.

        Parameters
        ----------
        dtype : "float32", "float64" or None, default=None
            None is the type of `components_`, or float64 where a product in float32 would miss
            the default `tol`: for data far from 0, or whitened components near its rounding.

        Returns
        -------
        Affine
            New arrays, in the library and on the device of `components_`.

        Examples
        --------
        >>> from longaxis import PCA
        >>> weight, bias = PCA(1, whiten=True).fit([[0, 1], [2, 1], [4, 1]]).affine()
        >>> [[6, 1]] @ weight.T + bias
        array([[2.]])
        """
        map = self._current_map()
        sizes = np.abs(map.mean) + map.column_deviations
        chosen = read_dtype(dtype) or (F64 if map.is_lossy(F32, sizes, self.whiten) else map.dtype)
        exact = map._replace(axes=map.exact_axes, axes_low=None)
        weight = rounded(exact.forward(self._gains(map)).T, chosen)
        # The bias comes from the rounded weight. Otherwise a large mean would magnify the rounding.
        bias = 0.0 - (weight.astype(F64) @ map.mean.astype(F64) + weight @ map.mean_low)
        origin = self._state.origin if self._state else HOST
        return Affine(origin.export(weight), origin.export(rounded(bias, chosen)))

    def to_sklearn(self) -> Pipeline:
        """A fitted pipeline of scikit-learn's own classes, for a server without longaxis.

        Its `transform` and `inverse_transform` are this model's, for rows without gaps.

        Returns
        -------
        sklearn.pipeline.Pipeline
            Its step "pca" is a `sklearn.decomposition.PCA`. A `StandardScaler` comes before it if
            the columns are scaled or lie far from 0, and after it if the scores are whitened.
            Where whitening needs float64, so are its results.

        Examples
        --------
        >>> from longaxis import PCA
        >>> model = PCA(1, scale=True).fit([[0, 1], [2, 1], [4, 1]]).to_sklearn()
        >>> list(model.named_steps), model.transform([[6, 1]])
        (['scale', 'pca'], array([[2.]]))
        """
        # Imported late, since it would add to the start of every program.
        from longaxis.api.sklearn_model import pipeline

        return pipeline(self._apply_edits(), self._layout, self.whiten, self._output())

    def to_onnx(self) -> ModelProto:
        """`transform` as an ONNX model, for rows without gaps. It needs the `onnx` extra.

        Returns
        -------
        onnx.ModelProto
            Its input "X" takes any number of rows, and its output "scores" has a column for each
            component. Both have the type of `components_`. If the fitted columns had names, the
            metadata entry "feature_names" lists them in order, as JSON.

        Examples
        --------
        >>> from longaxis import PCA
        >>> model = PCA(1).fit([[0, 1], [2, 1], [4, 1]]).to_onnx()
        >>> model.graph.input[0].name, model.graph.output[0].name
        ('X', 'scores')
        """
        # Imported late, since onnx is an extra.
        from longaxis.api.onnx_model import onnx_model

        map = self._current_map()
        return onnx_model(map, self._gains(map), self._layout)
