"""The methods of PCA that need more of a fit than its affine map."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from longaxis.api.base import Base
from longaxis.api.parameters import refusal, weights_for
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, Host
from longaxis.fit.fitting import sparing
from longaxis.matrix.weights import has_zeros
from longaxis.model import density, imputation, limits
from longaxis.model.contributions import contributions
from longaxis.model.distances import distances
from longaxis.model.factors import Factors
from longaxis.model.limits import ControlLimits
from longaxis.model.record import Model
from longaxis.model.summary import Summary
from longaxis.tables.labelling import labelled_like
from longaxis.tables.leading import as_rows, with_leading
from longaxis.tables.table import Table


class Diagnostics(Base):
    def hotelling_t2(self, X: Any) -> Any:
        """Hotelling's T² of each row: Σ score² / variance, over the components above the noise.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (..., n_features)

        Returns
        -------
        array of shape (...)

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X).hotelling_t2([[4, 5]])
        array([6.])
        """
        model = self._model("hotelling_t2", any_variances=True)
        return self._apply(X, model, distances, gains=model.map.whitening())

    def reconstruction_error(self, X: Any) -> Any:
        """Each row's squared distance from the components' subspace, after any scaling.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (..., n_features)

        Returns
        -------
        array of shape (...)

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X).reconstruction_error([[4, 5]])
        array([25.])
        """
        model = self._model("reconstruction_error", any_variances=True)
        return self._apply(X, model, distances, residual_gain=1.0)

    def contributions(
        self, X: Any, of: Literal["reconstruction_error", "hotelling_t2"] = "reconstruction_error"
    ) -> Any:
        """Each column's part in each row's distance, to find the cause of an alarm.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (..., n_features)
        of : "reconstruction_error" or "hotelling_t2", default="reconstruction_error"

        Returns
        -------
        array of shape (..., n_features)
            No entry is negative, and each row adds up to that distance. For a frame or a
            DataArray, it is one with the same labels.

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X).contributions([[4, 5]])
        array([[ 0., 25.]])
        """
        if of not in ("reconstruction_error", "hotelling_t2"):
            raise refusal("of", of, "'reconstruction_error' or 'hotelling_t2'")
        model = self._model("contributions", any_variances=True)
        return labelled_like(X, self._apply(X, model, contributions, within=of == "hotelling_t2"))

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row under probabilistic PCA.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (..., n_features)

        Returns
        -------
        array of shape (...)

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X).score_samples([[0, 0], [0, 3]]).round(2)
        array([-2.13, -8.88])
        """
        return self._apply(X, self._distribution("score_samples"), imputation.log_likelihood)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (..., n_features)
        y : ignored
        sample_weight : array of shape (...) or None, default=None
            The weight of each row in the mean.

        Returns
        -------
        float

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> round(PCA(1).fit(X).score(X), 2)
        -2.88
        """
        model, (rows, leading) = self._distribution("score"), as_rows(X)
        with self._open_for(model.map, rows, spares=has_zeros(sample_weight)) as table:
            weights = weights_for(X, sample_weight, table, leading)
            dtype = self._dtype_for(model.map, table.stored.output)

            def likelihoods(rows: Table) -> Host:
                # In float64, since wide data has scores too large for float32 to hold to 0.05.
                return to_host(imputation.log_likelihood(model, rows, dtype, F64))

            scores = sparing(table, weights, likelihoods)
        if (roots := weights.roots) is None:
            return float(np.mean(scores))
        if not (counts := roots.weights > 0).any():
            raise ValueError("Every sample weight is zero. Give at least one row a weight.")
        # A row without weight may be so far out that its score is −∞.
        return float(np.average(scores[counts], weights=roots.weights[counts].astype(F64)))

    def get_covariance(self) -> Any:
        """The covariance of the data under probabilistic PCA, in the original units.

        Returns
        -------
        array of shape (n_features, n_features)

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X).get_covariance().diagonal().round(2)
        array([2.67, 0.67])
        """
        matrix = density.covariance(self._distribution("get_covariance"), inverse=False)
        return self._fitted.origin.export(matrix)

    def get_precision(self) -> Any:
        """The inverse of `get_covariance`.

        Returns
        -------
        array of shape (n_features, n_features)

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X).get_precision().diagonal()
        array([0.375, 1.5  ])
        """
        matrix = density.covariance(self._distribution("get_precision"), inverse=True)
        return self._fitted.origin.export(matrix)

    def control_limits(
        self, alpha: float = 0.05, rows: Literal["new", "fitted"] = "new"
    ) -> ControlLimits:
        """The T² and the reconstruction error that normally distributed rows rarely exceed.

        Parameters
        ----------
        alpha : float, default=0.05
            The share of such rows that each limit flags.
        rows : "new" or "fitted", default="new"
            Which rows the limits are for. Those of the fit lie nearer to the model than new ones,
            so an outlier among them can hide under the limits for new rows.

        Returns
        -------
        ControlLimits

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> pca = PCA(1).fit(X)
        >>> pca.hotelling_t2([[1, 0], [9, 0]]) > pca.control_limits().hotelling_t2
        array([False,  True])
        """
        if rows not in ("new", "fitted"):
            raise refusal("rows", rows, "'new' or 'fitted'")
        model = self._model("control_limits")
        settings = self._fitted.fitted.settings
        return limits.control_limits(model, settings, alpha, fitted=rows == "fitted")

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
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA().fit(X).summary()
             deviation   share  cumulative
        PC1     1.6330  80.00%      80.00%
        PC2    0.81650  20.00%     100.00%
        """
        return self._summary(of, Factors.principal(self._model("summary")))

    def _apply(self, X: Any, model: Model, function: Callable[..., Array], **options: Any) -> Any:
        rows, leading = as_rows(X)
        with self._open_for(model.map, rows) as table:
            dtype = self._dtype_for(model.map, table.stored.output)
            return with_leading(table.deliver(function(model, table, dtype, **options)), leading)
