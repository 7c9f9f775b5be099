"""The PCA estimator, with the methods that make a model. Its bases hold those that use one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_is_fitted

from longaxis.api import saving
from longaxis.api.applying import STAYS_ON_HOST, Applying
from longaxis.api.attributes import FittedAttributes
from longaxis.api.copying import Copying
from longaxis.api.diagnostics import Diagnostics
from longaxis.api.exporting import Exporting
from longaxis.api.parameters import (
    SolverName,
    match_columns,
    read_flag,
    read_n_components,
    read_settings,
    refusal,
    weights_for,
)
from longaxis.api.rotation import Rotation
from longaxis.api.state import State, leading_count
from longaxis.fit import fitting
from longaxis.matrix.weights import has_zeros
from longaxis.model import affine, edits, imputation
from longaxis.model.affine import FewRows, is_few_rows
from longaxis.model.fitted import Fitted, Settings
from longaxis.model.rotation import rotation
from longaxis.runners.devices import origin_of
from longaxis.runners.progress import Progress
from longaxis.runners.runner import Resources
from longaxis.tables.advice import RankError, check_batch, wrong_rank
from longaxis.tables.gaps import may_have_gaps
from longaxis.tables.intake import open_columns
from longaxis.tables.table import Request, Table
from longaxis.tables.wrapped import with_zeros_in


class PCA(
    FittedAttributes,
    Diagnostics,
    Exporting,
    Copying,
    ClassNamePrefixFeaturesOutMixin,
    Applying,
    BaseEstimator,
):
    """Principal component analysis that picks its method by conditioning and reports its error.

    It takes dense arrays of any array-API library, data frames, columns of vectors, sparse
    matrices, Dask arrays, anything with a shape and row slices, and iterators of batches. The input
    is never changed.

    Parameters
    ----------
    n_components : int, float, "mle", "parallel" or None, default=None
        How many components to keep: a count, the fewest that explain more than a share of the
        variance, Minka's Bayesian choice, those that beat permuted columns in Horn's parallel
        analysis, or with None all min(n_samples, n_features).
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
    column_weight : array of shape (n_features,) or None, default=None
        Multiplies each column's variance, after any scaling. Columns of weight 0 or False are
        left out. A labelled Series or DataArray is matched to the columns by label.
    missing : "raise" or "impute", default="raise"
        With "impute", NaN, nulls and masked entries are gaps. The fit is the PCA that the
        complete table is expected to have, and every method takes rows with gaps.
    dtype : "float32", "float64" or None, default=None
        The type of the results. None gives float32 for 16- and 32-bit floats, else float64.
    memory_limit : int, str or None, default=None
        A bound on the working memory, in bytes or as text such as "2GB".
    progress : bool or None, default=None
        Whether to show a progress bar. None shows one for long work in a terminal or notebook.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start of iterative routes, and parallel analysis. None uses a fixed seed.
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

    Notes
    -----
    `transform` and `inverse_transform` follow whatever is assigned to, or edited in,
    `components_`, `mean_`, `explained_variance_` and `scale_`. Any other result is right for the
    edited model, or raises an error that says why.

    Examples
    --------
    >>> from longaxis import PCA
    >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
    >>> pca = PCA(1).fit(X)
    >>> pca.components_, pca.explained_variance_ratio_
    (array([[1., 0.]]), array([0.8]))
    """

    # Pickles name the class by this module, so that they do not depend on the package's layout.
    __module__ = "longaxis"

    def __init__(
        self,
        n_components: int | float | Literal["mle", "parallel"] | None = None,
        *,
        svd_solver: SolverName = "auto",
        tol: float | None = None,
        device: Any = None,
        whiten: bool = False,
        center: bool = True,
        scale: Any = False,
        column_weight: Any = None,
        missing: Literal["raise", "impute"] = "raise",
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
        self.column_weight = column_weight
        self.missing = missing
        self.dtype = dtype
        self.memory_limit = memory_limit
        self.progress = progress
        self.random_state = random_state
        self.copy = copy
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            Or an iterator of such batches, each of which is read once.
        y : ignored
        sample_weight : array of shape (n_samples,) or None, default=None
            Whole numbers count repeats of a row. Any others are sampling weights, of any scale.

        Returns
        -------
        self

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X).components_
        array([[1., 0.]])
        """
        settings = read_settings(self)
        if isinstance(X, Iterator):
            self._adopt(self._fit_batches(X, sample_weight, settings))
            return self
        with open_columns(X, _request(self._resources(), settings, sample_weight)) as table:
            state, _ = self._fit_table(X, table, sample_weight, settings)
        self._adopt(state)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit on X and return its scores. Host data is uploaded to a GPU once for both.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,) or None, default=None
            Whole numbers count repeats of a row. Any others are sampling weights, of any scale.

        Returns
        -------
        array of shape (n_samples, n_components)

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit_transform(X).ravel()
        array([-2.,  2.,  0.,  0.])
        """
        settings = read_settings(self)
        with open_columns(X, _request(self._resources(), settings, sample_weight)) as table:
            state, narrow = self._fit_table(X, table, sample_weight, settings)
            is_few = self.device in STAYS_ON_HOST and is_few_rows(X, after_fit=True)
            few_rows = FewRows.of(state.model.map, self.whiten) if is_few else None
            scores = few_rows.scores(X) if few_rows else None
            if scores is None:
                scores = self._fitted_scores(table, state, narrow)
        self._adopt(state)
        return self._with_row_labels(X, scores)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result meets the contract for all the rows so far.

        It can follow a `fit` of up to 128 columns, of as many components as columns, or of an
        iterator. Like any fit, it replaces edited attributes. Threads take turns.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,) or None, default=None
            Whole numbers count repeats of a row. Any others are sampling weights, of any scale.

        Returns
        -------
        self

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).partial_fit(X[:1]).partial_fit(X[1:]).n_samples_
        4
        """
        settings, resources = read_settings(self), self._resources()
        with self._lock:
            self._adopt(self._with_batch(X, sample_weight, settings, resources))
        return self

    def merge(self, other: PCA) -> Self:
        """A new model of the rows of both, with this model's parameters.

        Parameters
        ----------
        other : PCA
            Fitted on the same columns. Both models must be able to take more rows.

        Returns
        -------
        PCA

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X[:2]).merge(PCA(1).fit(X[2:])).explained_variance_ratio_
        array([0.8])
        """
        if not isinstance(other, PCA):
            raise TypeError(f"merge takes a fitted longaxis.PCA, not {type(other).__name__}.")
        first, second = self._fitted.fitted, other._fitted.fitted
        layout = first.layout.joined(second.layout, "The other model")
        settings = match_columns(read_settings(self), self, layout)
        return self._with(
            State(fitting.merge(first, second, layout, settings), self._fitted.origin)
        )

    def truncate(self, n_components: int | float) -> Self:
        """A new model with the leading components only, without fitting again.

        Parameters
        ----------
        n_components : int or float
            A count, or the share of the variance to exceed.

        Returns
        -------
        PCA

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA().fit(X).truncate(0.7).n_components_
        1
        """
        wanted = read_n_components(n_components)
        if wanted is None or isinstance(wanted, str):
            raise ValueError(f"truncate takes a count or a share of the variance, not {wanted!r}.")
        model, (_, settings, _, stream) = self._model("truncate"), self._fitted.fitted
        model = model.selected(np.arange(leading_count(model, wanted)))
        fitted = Fitted(self._layout, settings._replace(n_components=wanted), model, stream)
        truncated = self._with(State(fitted, self._fitted.origin))
        truncated.n_components = n_components
        return truncated

    def rotate(
        self,
        method: Literal["varimax", "promax"] = "varimax",
        *,
        normalize: bool = True,
        normalize_target: bool = False,
    ) -> Rotation:
        """The components turned so that each variable loads on few of them.

        Parameters
        ----------
        method : "varimax" or "promax", default="varimax"
            varimax keeps the scores uncorrelated. promax goes on from it, and lets them correlate.
        normalize : bool, default=True
            Kaiser's normalisation, which gives every variable the same say in varimax.
        normalize_target : bool, default=False
            Whether promax's own step uses normalised loadings too. R's `stats::promax` does not.

        Returns
        -------
        Rotation

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from longaxis import PCA
        >>> PCA(2, scale=True).fit(load_iris().data).rotate("promax").correlations_.shape
        (2, 2)
        """
        if method not in ("varimax", "promax"):
            raise refusal("method", method, "'varimax' or 'promax'")
        model, state = self._model("rotate"), self._fitted
        turn = rotation(
            model,
            oblique=method == "promax",
            normalize=read_flag("normalize", normalize),
            normalize_target=read_flag("normalize_target", normalize_target),
        )
        fitted = Fitted(self._layout, state.fitted.settings, model, state.fitted.stream)
        return Rotation(self._with(State(fitted, state.origin)), turn, method)

    def to(self, device: Any) -> Self:
        """A new model that works on another device, and whose attributes lie there.

        Parameters
        ----------
        device : str, device object or None
            As for `PCA`.

        Returns
        -------
        PCA

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> PCA(1).fit(X).to("cpu").device
        'cpu'
        """
        check_is_fitted(self)
        moved = self._copied_to(origin_of(device))
        moved.device = device
        return moved

    def save(self, path: str | os.PathLike[str], *, resumable: bool = True) -> None:
        """Write the model to one .npz file, which `longaxis.load` opens on any device.

        Parameters
        ----------
        path : str or path
            A file that is there already is replaced at once, and keeps its permissions.
        resumable : bool, default=True
            Whether to include the d x d digest that `partial_fit` and `merge` need, if it was kept.

        Examples
        --------
        >>> from longaxis import PCA
        >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
        >>> import longaxis, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     PCA(1).fit(X).save(f"{folder}/model.npz")
        ...     longaxis.load(f"{folder}/model.npz").n_components_
        1
        """
        changes, fitted = self._edits(), None
        if changes:
            # A file that could not be used is refused now, while the mistake can be mended.
            self._edited()
            changes = edits.checked(self._unedited, changes)
        if self._state is not None or not changes:
            state = self._fitted if resumable else self._solved
            fitted = state.without_rows() if resumable else state.known()._replace(stream=None)
        if vars(self).get("feature_names_in_") is not None:
            changes["feature_names_in_"] = np.array(self._layout.labels, object)
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        # PCA's own parameters, since `load` makes a PCA whatever subclass this is.
        parameters = {name: getattr(self, name) for name in PCA._get_param_names()}
        saving.save(path, saving.Contents(parameters, output, fitted, changes))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "impute"
        tags.array_api_support = True
        return tags

    def _fit_table(
        self, X: Any, table: Table, sample_weight: Any, settings: Settings
    ) -> tuple[State, fitting.Narrow | None]:
        weights = weights_for(X, sample_weight, table)
        settings = match_columns(settings, self, table.layout)
        fitted, narrow = fitting.fit_table(table, weights, settings)
        return State(fitted, table.origin), narrow

    def _fitted_scores(self, table: Table, state: State, narrow: fitting.Narrow | None) -> Any:
        """Any gap that the fit has let pass lies in a row of weight 0, whose scores are NaN."""
        map, rows = narrow or (state.model.map, table)
        if narrow is None and state.fitted.settings.imputes and may_have_gaps(table):
            rows = imputation.filled(table, state.gap_model)
        elif narrow is None and map.left_out and may_have_gaps(table):
            rows = with_zeros_in(table, map.left_out)
        return table.deliver(affine.transform(map, rows, map.dtype, self._gains(map), on_gap=None))

    def _with_batch(
        self, X: Any, sample_weight: Any, settings: Settings, resources: Resources
    ) -> State:
        earlier = self._fitted.fitted if self.__sklearn_is_fitted__() else None
        fitting.check_stream(settings)
        with self._open_checked(X, _request(resources, settings, sample_weight)) as table:
            layout = earlier.layout.joined(table.layout, "X") if earlier else table.layout
            weights = weights_for(X, sample_weight, table)
            settings = match_columns(settings, self, layout)
            return State(fitting.add_batch(earlier, table, weights, layout, settings), table.origin)

    def _fit_batches(self, batches: Iterator[Any], sample_weight: Any, settings: Settings) -> State:
        if sample_weight is not None:
            raise ValueError("An iterator takes no sample_weight. Pass weights to partial_fit.")
        resources, fresh = self._resources(), self._with(None)
        progress, quiet, rows = Progress(resources.progress), resources._replace(progress=False), 0
        progress.start("batches", None)
        try:
            for batch in batches:
                check_batch(batch)
                try:
                    fresh._adopt(fresh._with_batch(batch, None, settings, quiet))
                except RankError as error:
                    raise wrong_rank(batch, error.shape, is_batch=True) from None
                except ValueError as error:
                    error.add_note(f"X here is the batch that begins at row {rows:,}.")
                    raise
                progress.advance(fresh.n_samples_ - rows)
                rows = fresh.n_samples_
            if fresh._state is None:
                raise ValueError("The iterator gave no batches. It may have been used up already.")
            state = State(fresh._state.without_rows(), fresh._state.origin)
            return State(state.fitted._replace(model=state.model), state.origin)
        except BaseException as error:
            if fresh._state is not None:
                # The iterator cannot give those rows again.
                error.partial_model = fresh  # type: ignore[attr-defined]
                error.add_note(
                    f"The {fresh.n_samples_:,} rows read so far are kept in this exception's "
                    "partial_model, on which partial_fit can go on."
                )
            raise
        finally:
            progress.close()


def _request(resources: Resources, settings: Settings, sample_weight: Any) -> Request:
    """Nulls and masked entries are read as NaN wherever they might count for nothing."""
    spares = has_zeros(sample_weight) or has_zeros(settings.column_weight)
    return Request(resources, None, settings.imputes or spares)


def load(path: str | os.PathLike[str]) -> PCA:
    """Open a model that `PCA.save` wrote, in this release or an earlier one. No code in it is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    PCA

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or is of a newer format.

    Examples
    --------
    >>> import longaxis, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     longaxis.PCA(1).fit([[0, 1], [2, 1]]).save(f"{folder}/model.npz")
    ...     longaxis.load(f"{folder}/model.npz").mean_
    array([1., 1.])
    """
    parameters, output, fitted, changes = saving.load(path, PCA._get_param_names())
    pca = PCA(**parameters).set_output(transform=output)._with(State(fitted) if fitted else None)
    vars(pca).update(changes)
    return pca
