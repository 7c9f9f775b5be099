"""The PCA estimator, with its parameters and the methods that make a model.

The docstring of `Stateful`, in stateful.py, says what a PCA holds and where its other methods are.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, Self, get_args, overload

import numpy as np
from sklearn.utils.validation import check_is_fitted

from longaxis.api import saving
from longaxis.api.applying import STAYS_ON_HOST
from longaxis.api.array_types import AnyLibrary, ArrayT
from longaxis.api.diagnostics import Diagnostics
from longaxis.api.exporting import Exporting
from longaxis.api.parameters import (
    Seed,
    SolverName,
    check_square,
    fit_request,
    is_count,
    match_columns,
    read_flag,
    read_mean,
    read_n_components,
    read_settings,
    refusal,
    weights_for,
)
from longaxis.api.rotation import Rotation
from longaxis.api.state import State, leading_count
from longaxis.dtypes import Array, Host
from longaxis.fit import fitting, from_covariance
from longaxis.model import affine, edits, imputation
from longaxis.model.affine import FewRows, is_few_rows
from longaxis.model.file import PathOrFile
from longaxis.model.fitted import Fitted, Settings
from longaxis.model.simple_structure import RotationMethod, rotation
from longaxis.runners.devices import origin_of
from longaxis.runners.progress import Progress
from longaxis.runners.runner import Resources
from longaxis.tables.advice import RankError, check_batch, wrong_rank
from longaxis.tables.gap_checks import may_have_gaps
from longaxis.tables.intake import open_columns
from longaxis.tables.table import Request, Table
from longaxis.tables.wrapped import with_zeros_in


class PCA(Diagnostics[ArrayT], Exporting[ArrayT]):
    """Principal component analysis that picks its method by conditioning and reports its error.

    It takes dense arrays of any array-API library, data frames, columns of vectors, sparse
    matrices, Dask arrays, anything with a shape and row slices, and iterators of batches. The input
    is never changed.

    Parameters
    ----------
    n_components : int, float, "mle", "parallel", "cv" or None, default=None
        How many components to keep: a count, the fewest that explain more than a share of the
        variance, Minka's Bayesian choice, those that beat permuted columns in Horn's parallel
        analysis, the count under which held-out rows are most likely in cross-validation, or with
        None all min(n_samples, n_features).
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
    robust : bool, default=False
        Search the rows for outliers, of which up to a quarter may lie anywhere, and fit with a
        weight of 0 for those. `report_.outliers` lists them.
    dtype : "float32", "float64" or None, default=None
        The type of the results. None gives float32 for 16- and 32-bit floats, else float64.
    memory_limit : int, str or None, default=None
        A bound on the working memory, in bytes or as text such as "2GB".
    progress : bool or None, default=None
        Whether to show a progress bar. None shows one for long work in a terminal or notebook.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start of iterative routes, parallel analysis, the folds of cross-validation and
        the sample of a robust fit. None uses a fixed seed.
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
        n_components: int | float | Literal["mle", "parallel", "cv"] | None = None,
        *,
        svd_solver: SolverName = "auto",
        tol: float | None = None,
        device: Any = None,
        whiten: bool = False,
        center: bool = True,
        scale: Any = False,
        column_weight: Any = None,
        missing: Literal["raise", "impute"] = "raise",
        robust: bool = False,
        dtype: Any = None,
        memory_limit: int | str | None = None,
        progress: bool | None = None,
        random_state: Seed = None,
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
        self.robust = robust
        self.dtype = dtype
        self.memory_limit = memory_limit
        self.progress = progress
        self.random_state = random_state
        self.copy = copy
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    @overload
    def fit(self, X: Host, y: object = ..., sample_weight: object = ...) -> Self: ...
    @overload
    def fit[T: AnyLibrary](
        self, X: T, y: object = ..., sample_weight: object = ...
    ) -> PCA[Any]: ...
    @overload
    def fit[T](self, X: T, y: object = ..., sample_weight: object = ...) -> Self: ...
    def fit(self, X: object, y: object = None, sample_weight: object = None) -> Self:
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
        with open_columns(X, fit_request(self._resources(), settings, sample_weight)) as table:
            state, _ = self._fit_table(X, table, sample_weight, settings)
        self._adopt(state)
        return self

    @overload
    def fit_transform(self, X: Host, y: object = ..., sample_weight: object = ...) -> Host: ...
    @overload
    def fit_transform[T](self, X: T, y: object = ..., sample_weight: object = ...) -> Any: ...
    def fit_transform(self, X: Any, y: object = None, sample_weight: object = None) -> object:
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
        with open_columns(X, fit_request(self._resources(), settings, sample_weight)) as table:
            state, narrow = self._fit_table(X, table, sample_weight, settings)
            is_few = self.device in STAYS_ON_HOST and is_few_rows(X, after_fit=True)
            few_rows = FewRows.of(state.model.map, self.whiten) if is_few else None
            scores: Array | None = few_rows.scores(X) if few_rows else None
            if scores is None:
                scores = self._fitted_scores(table, state, narrow)
        self._adopt(state)
        return self._with_row_labels(X, scores)

    @overload
    def partial_fit(self, X: Host, y: object = ..., sample_weight: object = ...) -> Self: ...
    @overload
    def partial_fit[T: AnyLibrary](
        self, X: T, y: object = ..., sample_weight: object = ...
    ) -> PCA[Any]: ...
    @overload
    def partial_fit[T](self, X: T, y: object = ..., sample_weight: object = ...) -> Self: ...
    def partial_fit(self, X: object, y: object = None, sample_weight: object = None) -> Self:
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

    @overload
    def fit_covariance(
        self, C: Host, *, n_samples: int | None = ..., mean: object = ...
    ) -> Self: ...
    @overload
    def fit_covariance[T: AnyLibrary](
        self, C: T, *, n_samples: int | None = ..., mean: object = ...
    ) -> PCA[Any]: ...
    @overload
    def fit_covariance[T](
        self, C: T, *, n_samples: int | None = ..., mean: object = ...
    ) -> Self: ...
    def fit_covariance(
        self, C: object, *, n_samples: int | None = None, mean: object = None
    ) -> Self:
        """Find the components of a covariance or correlation matrix, without its rows.

        With `n_samples` and `mean`, every result is that of `fit` on the rows, as far as the
        rounding of C allows. `report_.error` and `report_.axis_error` include that rounding. If
        this fails, the estimator stays as it was.

        Parameters
        ----------
        C : array, data frame or sparse matrix of shape (n_features, n_features)
            With the divisor n − 1, as `numpy.cov` gives it. A frame's columns give the names.
        n_samples : int or None, default=None
            The number of rows behind C. Without it, `n_samples_`, `singular_values_`,
            `control_limits`, `partial_fit`, `merge`, "mle" and "parallel" raise an error.
        mean : array of shape (n_features,) or None, default=None
            The means of the columns. A labelled Series or DataArray is matched by label. Without
            it, `mean_` is 0, so methods expect centred rows, and no rows can be added.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If C is further from symmetric or positive semi-definite than its rounding explains.

        Examples
        --------
        >>> from longaxis import PCA
        >>> PCA(1).fit_covariance([[1, 0.6], [0.6, 1]]).explained_variance_ratio_
        array([0.8])
        """
        settings = read_settings(self)
        if n_samples is not None and not (is_count(n_samples) and n_samples >= 2):
            raise refusal("n_samples", n_samples, "None, or a whole number of at least 2")
        with open_columns(C, Request(self._resources(), takes_gaps=True)) as table:
            check_square(C, table)
            fitted = from_covariance.fit(
                table,
                None if n_samples is None else int(n_samples),
                None if mean is None else read_mean(mean, table.layout),
                match_columns(settings, self, table.layout),
            )
        self._adopt(State(fitted, table.origin))
        return self

    def merge(self, other: PCA[Any]) -> Self:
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
        first, second = self._required_state.fitted, other._required_state.fitted
        layout = first.layout.joined(second.layout, "The other model")
        settings = match_columns(read_settings(self), self, layout)
        return self._with(
            State(fitting.merge(first, second, layout, settings), self._required_state.origin)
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
        model, (_, settings, _, stream) = (
            self._model_valid_for("truncate"),
            self._required_state.fitted,
        )
        model = model.selected(np.arange(leading_count(model, wanted)))
        fitted = Fitted(self._layout, settings._replace(n_components=wanted), model, stream)
        truncated = self._with(State(fitted, self._required_state.origin))
        truncated.n_components = n_components
        return truncated

    def rotate(
        self,
        method: RotationMethod = "varimax",
        *,
        normalize: bool = True,
        normalize_target: bool = False,
    ) -> Rotation[ArrayT]:
        """The components turned so that each variable loads on few of them.

        Parameters
        ----------
        method : "varimax", "quartimax", "promax" or "oblimin", default="varimax"
            varimax and quartimax keep the scores uncorrelated, and quartimax tends to leave one
            general component. promax and oblimin (with γ = 0) let the scores correlate.
        normalize : bool, default=True
            Kaiser's normalisation, which gives every variable the same say in the rotation.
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
        if method not in (methods := get_args(RotationMethod.__value__)):
            raise refusal("method", method, f"one of {methods}")
        model, state = self._model_valid_for("rotate"), self._required_state
        turn = rotation(
            model,
            method,
            normalize=read_flag("normalize", normalize),
            normalize_target=read_flag("normalize_target", normalize_target),
        )
        fitted = Fitted(self._layout, state.settings, model, state.fitted.stream)
        return Rotation(self._with(State(fitted, state.origin)), turn, method)

    def to(self, device: object) -> PCA[Any]:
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

    def save(self, path: PathOrFile, *, resumable: bool = True) -> None:
        """Write the model to one .npz file, which `longaxis.load` opens on any device.

        Parameters
        ----------
        path : str, path or binary file object
            A file that is at the path already is replaced at once, and keeps its permissions.
            A file object needs only a `write` method, and is left open.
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
            self._apply_edits()
            changes = edits.checked(self._model_before_edits, changes)
        if self._state is not None or not changes:
            state = self._required_state if resumable else self._solved_state
            fitted = state.without_rows() if resumable else state.known()._replace(stream=None)
        if vars(self).get("feature_names_in_") is not None:
            changes["feature_names_in_"] = np.array(self._layout.labels, object)
        # The parameters that a subclass adds are left out, since `load` always makes a plain PCA.
        parameters = {name: getattr(self, name) for name in PCA().get_params()}
        saving.save(path, saving.Contents(parameters, self._own_output(), fitted, changes))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "impute"
        tags.array_api_support = True
        return tags

    def _fit_table(
        self, X: object, table: Table, sample_weight: object, settings: Settings
    ) -> tuple[State, fitting.Narrow | None]:
        weights = weights_for(X, sample_weight, table)
        settings = match_columns(settings, self, table.layout)
        fitted, narrow = fitting.fit_table(table, weights, settings)
        return State(fitted, table.origin), narrow

    def _fitted_scores(self, table: Table, state: State, narrow: fitting.Narrow | None) -> Array:
        """The scores of the table that was just fitted.

        Gaps are not refused here. Any that the fit accepted, and that is neither filled nor in a
        column that was left out, lies in a row of weight 0. That row gets scores of NaN.
        """
        map, rows = narrow or (state.model.map, table)
        if narrow is None and state.settings.imputes and may_have_gaps(table):
            rows = imputation.filled(table, state.gap_model)
        elif narrow is None and map.left_out and may_have_gaps(table):
            rows = with_zeros_in(table, map.left_out)
        return table.deliver(affine.transform(map, rows, map.dtype, self._gains(map), on_gap=None))

    def _with_batch(
        self, X: object, sample_weight: object, settings: Settings, resources: Resources
    ) -> State:
        earlier = self._required_state.fitted if self.__sklearn_is_fitted__() else None
        fitting.check_stream(settings)
        with self._open_checked(X, fit_request(resources, settings, sample_weight)) as table:
            layout = earlier.layout.joined(table.layout, "X") if earlier else table.layout
            weights = weights_for(X, sample_weight, table)
            settings = match_columns(settings, self, layout)
            return State(fitting.add_batch(earlier, table, weights, layout, settings), table.origin)

    def _fit_batches(
        self, batches: Iterator[object], sample_weight: object, settings: Settings
    ) -> State:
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
                # The iterator cannot give its rows again, so the work on them is handed over.
                error.partial_model = fresh  # type: ignore[attr-defined]
                error.add_note(
                    f"The {fresh.n_samples_:,} rows read so far are kept in this exception's "
                    "partial_model, on which partial_fit can go on."
                )
            raise
        finally:
            progress.close()


def load(path: PathOrFile) -> PCA:
    """Open a model that `PCA.save` wrote, in this release or an earlier one. No code in it is run.

    Parameters
    ----------
    path : str, path or binary file object
        A file object needs only a `read` method. It is read from its position to its end, and is
        left open.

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
    parameters, output, fitted, changes = saving.load(path, PCA().get_params())
    pca = PCA(**parameters).set_output(transform=output)._with(State(fitted) if fitted else None)
    vars(pca).update(changes)
    return pca
