"""The result of `PCA.intervals`, and the checks of its arguments."""

from __future__ import annotations

from numbers import Real
from typing import Generic, NamedTuple

from longaxis.api.array_types import ArrayT
from longaxis.api.parameters import is_count, read_seed, refusal
from longaxis.fit.bootstrap.bounds import Resampling
from longaxis.model.fitted import Settings
from longaxis.model.record import Model


class Intervals(NamedTuple, Generic[ArrayT]):  # noqa: UP046
    """Confidence intervals for k components of d columns, in the library of the model's attributes.

    Attributes
    ----------
    explained_variance : array of shape (2, k)
        The low and the high bound of `explained_variance_`.
    loadings : array of shape (2, k, d)
        The low and the high bound of `loadings_`.
    angle : array of shape (k,)
        In degrees, how far each axis may be from the true one. A large angle shows that the
        component is not separated from its neighbours.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from longaxis import PCA
    >>> X = load_iris().data
    >>> PCA(2).fit(X).intervals(X).loadings.shape
    (2, 2, 4)
    """

    explained_variance: ArrayT
    loadings: ArrayT
    angle: ArrayT


def check_resamplable(model: Model, settings: Settings) -> None:
    if settings.robust:
        raise ValueError(
            "intervals cannot resample a robust fit, since each resample would have other "
            "outliers. Drop the rows in report_.outliers, and call it on a plain fit of the rest."
        )
    if not model.knows_rows:
        raise ValueError(
            "intervals resamples the rows of the fit, and fit_covariance was not told how many "
            "there were. Fit the rows themselves."
        )


def read_resampling(level: float, n_resamples: int, random_state: object) -> Resampling:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise refusal("level", level, "a number strictly between 0 and 1, such as 0.95")
    if not is_count(n_resamples):
        raise refusal("n_resamples", n_resamples, "a whole number")
    resampling = Resampling(float(level), int(n_resamples), read_seed(random_state))
    if not resampling.beyond(2):
        fewest = round(2 / (1 - resampling.level))
        raise refusal("n_resamples", n_resamples, f"at least {fewest} for level={level}")
    return resampling
