"""The methods of PCA that need more of a fit than its affine map."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Any, Literal, overload

import numpy as np

from longaxis.api.applying import Applying
from longaxis.api.array_types import ArrayT
from longaxis.api.intervals import Intervals, check_resamplable, read_resampling
from longaxis.api.parameters import Seed, fit_request, refusal, weights_for
from longaxis.backends.libraries import to_host
from longaxis.dtypes import F64, Array, Host
from longaxis.fit.bootstrap.bounds import bounds
from longaxis.fit.fitting import sparing
from longaxis.matrix.weights import has_zeros
from longaxis.model import density, imputation, limits, summary
from longaxis.model.contributions import contributions
from longaxis.model.distances import distances
from longaxis.model.factors import Factors
from longaxis.model.limits import ControlLimits
from longaxis.model.record import Model
from longaxis.model.summary import Summary
from longaxis.runners.progress import Progress
from longaxis.tables.leading_axes import as_rows, with_leading
from longaxis.tables.result_labels import labelled_like
from longaxis.tables.table import Table

type Distance = Literal["reconstruction_error", "hotelling_t2"]


class Diagnostics(Applying[ArrayT]):
    @overload
    def hotelling_t2(self, X: Host) -> Host: ...
    @overload
    def hotelling_t2[T](self, X: T) -> Any: ...
    def hotelling_t2(self, X: object) -> object:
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
        model = self._model_valid_for("hotelling_t2", any_variances=True)
        return self._apply(X, model, distances, gains=model.map.whitening())

    @overload
    def reconstruction_error(self, X: Host) -> Host: ...
    @overload
    def reconstruction_error[T](self, X: T) -> Any: ...
    def reconstruction_error(self, X: object) -> object:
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
        model = self._model_valid_for("reconstruction_error", any_variances=True)
        return self._apply(X, model, distances, residual_gain=1.0)

    @overload
    def contributions(self, X: Host, of: Distance = ...) -> Host: ...
    @overload
    def contributions[T](self, X: T, of: Distance = ...) -> Any: ...
    def contributions(self, X: object, of: Distance = "reconstruction_error") -> object:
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
        model = self._model_valid_for("contributions", any_variances=True)
        return labelled_like(X, self._apply(X, model, contributions, within=of == "hotelling_t2"))

    @overload
    def score_samples(self, X: Host) -> Host: ...
    @overload
    def score_samples[T](self, X: T) -> Any: ...
    def score_samples(self, X: object) -> object:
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
        return self._apply(X, self._density_model_for("score_samples"), imputation.log_likelihood)

    def score(self, X: object, y: object = None, sample_weight: object = None) -> float:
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
        model, (rows, leading) = self._density_model_for("score"), as_rows(X)
        with self._open_for(model.map, rows, spares=has_zeros(sample_weight)) as table:
            weights = weights_for(X, sample_weight, table, leading)
            dtype = self._dtype_for(model.map, table.stored.output)

            def likelihoods(rows: Table) -> Host:
                # The log-likelihoods of wide data are so large that float32 would round them by
                # more than 0.05, so they are returned in float64.
                return to_host(imputation.log_likelihood(model, rows, dtype, F64))

            scores = sparing(table, weights, likelihoods)
        if (roots := weights.roots) is None:
            return float(np.mean(scores))
        if not (counts := roots.weights > 0).any():
            raise ValueError("Every sample weight is zero. Give at least one row a weight.")
        # A row without weight may be so far out that its score is −∞.
        return float(np.average(scores[counts], weights=roots.weights[counts].astype(F64)))

    def get_covariance(self) -> ArrayT:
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
        matrix = density.covariance(self._density_model_for("get_covariance"), inverse=False)
        return self._required_state.origin.export(matrix)

    def get_precision(self) -> ArrayT:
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
        matrix = density.covariance(self._density_model_for("get_precision"), inverse=True)
        return self._required_state.origin.export(matrix)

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
        model = self._model_valid_for("control_limits")
        settings = self._required_state.settings
        return limits.control_limits(model, settings, alpha, fitted=rows == "fitted")

    def intervals(
        self,
        X: object,
        level: float = 0.95,
        *,
        sample_weight: object = None,
        n_resamples: int = 1000,
        random_state: Seed = None,
    ) -> Intervals[ArrayT]:
        """Confidence intervals for the variances, the loadings and the axes, by the bootstrap.

        The rows are drawn with replacement, and each such resample is fitted with the model's
        options. The rows must be independent. The intervals are for the components as fitted, and
        not for a rotation of them.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            The rows that the model was fitted on.
        level : float, default=0.95
            How often each interval should hold its true value.
        sample_weight : array of shape (n_samples,) or None, default=None
            The weights that the model was fitted with.
        n_resamples : int, default=1000
        random_state : int, RandomState, Generator or None, default=None
            Seeds the resamples. None takes the model's own, whose default is a fixed seed.

        Returns
        -------
        Intervals

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from longaxis import PCA
        >>> X = load_iris().data
        >>> low, high = PCA(2).fit(X).intervals(X).explained_variance
        >>> low.round(1), high.round(1)
        (array([3.6, 0.2]), array([4.9, 0.3]))
        """
        seed = self.random_state if random_state is None else random_state
        resampling, resources = read_resampling(level, n_resamples, seed), self._resources()
        model, state = self._model_valid_for("intervals"), self._required_state
        settings = state.settings
        check_resamplable(model, settings)
        request = fit_request(resources._replace(progress=False), settings, sample_weight)
        progress = Progress(resources.progress)
        with closing(progress), self._open_checked(X, request) as table:
            weights = weights_for(X, sample_weight, table)
            found = bounds(table, weights, model, settings, resampling, progress)
            parts = (np.square(found.deviations), found.loadings, np.degrees(found.angles))
            return Intervals(*(state.origin.export(part.astype(model.map.dtype)) for part in parts))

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
        return self._summary(of, Factors.principal(self._model_valid_for("summary")))

    def _summary(self, of: str, factors: Factors) -> Summary:
        model, labels = self._model_valid_for("summary"), self._layout.labels
        if of == "components":
            return summary.components(model, factors)
        if of == "loadings":
            return summary.loadings(model, factors, labels)
        if of == "variables":
            return summary.variables(factors, labels, centred=self._required_state.settings.center)
        raise ValueError(f"summary takes 'components', 'loadings' or 'variables', not {of!r}.")

    def _apply(
        self, X: object, model: Model, function: Callable[..., Array], **options: object
    ) -> Array:
        """Open X, and return what `function` computes for each row in the library of X."""
        rows, leading = as_rows(X)
        with self._open_for(model.map, rows) as table:
            dtype = self._dtype_for(model.map, table.stored.output)
            return with_leading(table.deliver(function(model, table, dtype, **options)), leading)
