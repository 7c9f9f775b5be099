"""The PCA estimator: it validates, calls the engine, and presents."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy as shallow_copy
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from longaxis import model_file, scoring, statistics, summary
from longaxis.attributes import FittedAttributes
from longaxis.backends.devices import device_name, origin_of
from longaxis.backends.libraries import to_host
from longaxis.backends.progress import Progress
from longaxis.dtypes import Array, DType
from longaxis.engine import Settings
from longaxis.parameters import read_n_components, read_resources, read_settings
from longaxis.sources.intake import Resources, is_stream, reading
from longaxis.sources.table import Table
from longaxis.state import State


class PCA(FittedAttributes, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal component analysis that picks its method by conditioning and reports its error.

    It takes dense arrays of any array-API library, data frames, sparse matrices, HDF5, Zarr and
    Dask arrays, and iterators of batches. The input is never changed.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        How many components to keep: a count, the fewest that explain more than a share of the
        variance, Minka's Bayesian choice, or with None all min(n_samples, n_features).
    svd_solver : str, default="auto"
        "auto" takes the cheapest route that meets the accuracy contract. "full",
        "covariance_eigh", "covariance_svd", "refined" and "randomized" (also "arpack") run as
        named, and warn with `AccuracyWarning` if their estimate misses the contract.
    tol : float or None, default=None
        The relative error allowed in each singular value: by default 1e-4 in float32 and 1e-8 in
        float64. 0 asks for what a stable SVD gives.
    device : str, device object or None, default=None
        Where the work runs: None for where the data is, "cpu", "cuda", "cuda:1", or "auto" for a
        GPU when there is one and the work pays for the transfer. Results always come back in
        the library and on the device of the input.
    whiten : bool, default=False
        Give the scores unit variance. Components at the noise level get a score of 0.
    center : bool, default=True
        Subtract the column means.
    scale : bool or array of shape (n_features,), default=False
        Divide each column by its standard deviation, or by the given divisor.
    dtype : "float32", "float64" or None, default=None
        The type of the results. None gives float32 for 16- and 32-bit floats, else float64.
    memory_limit : int, str or None, default=None
        A bound on the working memory, in bytes or as text such as "2GB".
    progress : bool or None, default=None
        Whether to show a progress bar. None shows one for long work in a terminal or notebook.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start of iterative routes. None uses a fixed seed.
    copy, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted for scikit-learn's sake, and without effect.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The principal axes. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays of (n_components,)
    loadings_ : array of shape (n_components, n_features)
        The axes times the standard deviations of their components.
    mean_, scale_ : arrays of shape (n_features,)
        What is subtracted from each column, and what it is then divided by.
    noise_variance_ : float
        The mean variance of the components that were left out.
    rank_ : int
        How many of the components stand above the input's rounding noise.
    report_ : Report
        Which method ran, why, and how accurate the result is.
    n_components_, n_samples_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        n_components: int | float | Literal["mle"] | None = None,
        *,
        svd_solver: str = "auto",
        tol: float | None = None,
        device: Any = None,
        whiten: bool = False,
        center: bool = True,
        scale: Any = False,
        dtype: Any = None,
        memory_limit: int | str | None = None,
        progress: bool | None = None,
        random_state: Any = None,
        copy: bool = True,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.svd_solver = svd_solver
        self.tol = tol
        self.device = device
        self.whiten = whiten
        self.center = center
        self.scale = scale
        self.dtype = dtype
        self.memory_limit = memory_limit
        self.progress = progress
        self.random_state = random_state
        self.copy = copy
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    # Fitting

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit on X, or on an iterator of batches. A weight counts repeats of its row."""
        settings = read_settings(self)
        if is_stream(X):
            self._fit_batches(X, sample_weight, settings)
            return self
        with reading(X, self._resources()) as table:
            self._state = State.fitted(table, sample_weight, settings)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit on X and return its scores. Host data is uploaded to a GPU once for both."""
        settings = read_settings(self)
        with reading(X, self._resources()) as table:
            state = State.fitted(table, sample_weight, settings)
            scores = state.quick_scores(X, self.whiten) if table.backend.on_host else None
            if scores is None:
                model = state.solve()
                gains = scoring.whitening(model) if self.whiten else None
                scores = table.deliver(scoring.transform(model, table, model.dtype, gains))
        self._state = state
        return scores

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result meets the contract for all the rows so far."""
        self._add_batch(X, sample_weight, read_settings(self), self._resources())
        return self

    def merge(self, other: PCA) -> Self:
        """A new model of the rows of both, with this model's parameters."""
        if not isinstance(other, PCA):
            raise TypeError(f"merge takes a fitted longaxis.PCA, not {type(other).__name__}.")
        return self._with(self._fitted.merged(other._fitted, read_settings(self)))

    def truncate(self, n_components: int | float) -> Self:
        """A new model with the leading components only: a count, or a share of the variance."""
        wanted = read_n_components(n_components)
        if wanted is None or wanted == "mle":
            raise ValueError(f"truncate takes a count or a share of the variance, not {wanted!r}.")
        return self._with(self._solved.truncated(wanted)).set_params(n_components=n_components)

    def to(self, device: Any) -> Self:
        """A new model that works on `device`, and whose attributes lie there."""
        state = self._fitted
        solved = state.solved and state.solved.truncated(state.solved.count)
        moved = self._with(replace(state, solved=solved, origin=origin_of(device)))
        return moved.set_params(device=device)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one .npz file, which `longaxis.load` opens on any device."""
        read_settings(shallow_copy(self).set_params(random_state=None))
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        model_file.write(path, {**self._portable_parameters(), "output": output}, self._fitted)

    # Applying

    def transform(self, X: Any) -> Array:
        """The scores of X: its centred, scaled rows in the basis of the components."""
        state = self._state
        if state is not None and self.device in (None, "cpu", "auto"):
            scores = state.quick_scores(X, self.whiten)
            if scores is not None:
                return scores
        gains = scoring.whitening(self._model) if self.whiten else None
        return self._apply(X, scoring.transform, gains=gains)

    def inverse_transform(self, X: Any) -> Array:
        """Rows in the original units, from their scores."""
        model = self._model
        with reading(X, self._resources(), model.width, columns_needed=False) as table:
            if table.layout.width != model.count:
                raise ValueError(
                    f"X has {table.layout.width} columns, but the model has {model.count} "
                    "components. inverse_transform takes scores, as transform returns them."
                )
            self._check_score_order(table)
            rows = scoring.inverse_transform(model, table, self._dtype_for(table), self.whiten)
            return table.deliver(rows)

    def hotelling_t2(self, X: Any) -> Array:
        """Hotelling's T² of each row: Σ score² / variance, over the components above the noise."""
        return self._apply(X, scoring.distance, gains=scoring.whitening(self._model))

    def reconstruction_error(self, X: Any) -> Array:
        """Each row's squared distance from the components' subspace, after any scaling."""
        return self._apply(X, scoring.distance, residual_gain=1.0)

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row under probabilistic PCA."""
        return self._apply(X, statistics.log_likelihood)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows."""
        return float(np.mean(to_host(self.score_samples(X)), dtype=float))

    # Reading

    def get_covariance(self) -> Array:
        """The covariance of the data under probabilistic PCA."""
        return self._fitted.origin.export(statistics.covariance(self._model, inverse=False))

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        return self._fitted.origin.export(statistics.covariance(self._model, inverse=True))

    def control_limits(self, alpha: float = 0.05) -> statistics.ControlLimits:
        """The T² and the reconstruction error that a share `alpha` of new normal rows exceeds."""
        return statistics.control_limits(self._model, alpha)

    def summary(self, of: Literal["components", "variables"] = "components") -> summary.Summary:
        """A table of the components, or of each variable's correlations and contributions."""
        if of == "components":
            return summary.components(self._model)
        if of == "variables":
            return summary.variables(
                self._model, self._fitted.layout.names, centred=self._fitted.settings.center
            )
        raise ValueError(f"summary takes 'components' or 'variables', not {of!r}.")

    # Plumbing

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.array_api_support = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), **self._portable_parameters()}

    def _portable_parameters(self) -> dict[str, Any]:
        """The parameters, with nothing in them that needs a GPU library to be read."""
        parameters = self.get_params(deep=False)
        if self.device is not None and not isinstance(self.device, str):
            parameters["device"] = device_name(self.device)
        if hasattr(self.scale, "__dlpack__") and not hasattr(self.scale, "iloc"):
            parameters["scale"] = to_host(self.scale)
        return parameters

    def _resources(self) -> Resources:
        return read_resources(self.device, self.memory_limit, self.progress)

    def _with(self, state: State | None) -> Self:
        new = object.__new__(type(self))
        new.__dict__.update(
            {
                name: shallow_copy(value) if isinstance(value, dict) else value
                for name, value in vars(self).items()
            }
        )
        new._state = state
        return new

    def _dtype_for(self, table: Table) -> DType:
        chosen = self._fitted.settings.dtype
        return chosen or np.promote_types(self._model.dtype, table.stored.output)

    def _apply(self, X: Any, function: Callable[..., Array], **options: Any) -> Array:
        model = self._model
        with self._reading_like_fit(X, self._resources(), max(model.count, 1)) as table:
            return table.deliver(function(model, table, self._dtype_for(table), **options))

    @contextmanager
    def _reading_like_fit(
        self, X: Any, resources: Resources, results: int | None
    ) -> Iterator[Table]:
        with reading(X, resources, results) as table:
            if self._state is not None and table.layout != self._state.layout:
                seen, fitted = table.layout, self._state.layout
                differs = seen.names != fitted.names and (seen.named or fitted.named)
                if differs and (seen.named != fitted.named or hasattr(X, "iloc")):
                    # Its warnings and errors about names are the ones that programs expect.
                    validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
                fitted.check(seen, "X")
            yield table

    def _check_score_order(self, table: Table) -> None:
        names, expected = table.layout.names, tuple(self.get_feature_names_out())
        if names is not None and names != expected and sorted(names) == sorted(expected):
            raise ValueError(f"The score columns are out of order. Pass X[{list(expected)}].")

    def _add_batch(
        self, X: Any, sample_weight: Any, settings: Settings, resources: Resources
    ) -> int:
        with self._reading_like_fit(X, resources, None) as table:
            state = self._state or State.empty(table.layout, settings)
            self._state = state.with_batch(table, sample_weight, settings)
            return table.shape[0]

    def _fit_batches(self, batches: Iterator[Any], sample_weight: Any, settings: Settings) -> None:
        if sample_weight is not None:
            raise ValueError("An iterator takes no sample_weight. Pass weights to partial_fit.")
        resources, fresh = self._resources(), self._with(None)
        progress = Progress(resources.progress)
        progress.start("batches", None)
        try:
            for batch in batches:
                progress.advance(
                    fresh._add_batch(batch, None, settings, resources._replace(progress=False))
                )
            if fresh._state is None:
                raise ValueError("The iterator gave no batches. It may have been used up already.")
            fresh._state.solve()
        except BaseException as error:
            if fresh._state is not None:
                # The iterator cannot give those rows again.
                error.partial_model = fresh  # type: ignore[attr-defined]
                error.add_note(
                    f"The {fresh.n_samples_:,} rows read so far are kept in this exception's "
                    "partial_model, on which partial_fit can go on."
                )
                self._state = self._state or fresh._state
            raise
        finally:
            progress.close()
        self._state = fresh._state


def load(path: str | os.PathLike[str]) -> PCA:
    """Open a model that `PCA.save` wrote. No code in the file is run."""
    parameters, state = model_file.read(path)
    output = parameters.pop("output")
    return PCA(**parameters).set_output(transform=output)._with(state)
