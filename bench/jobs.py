"""A case as one call to time, for any estimator with scikit-learn's interface."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bench import forms, inputs
from bench.inputs import host
from bench.preparation import Prepared

HEAD = 256
"""The rows whose scores are checked."""


class Job(NamedTuple):
    run: Callable
    answer: Callable
    """From the result of `run` to a dict of host values. It is not timed."""


class NotApplicableError(Exception):
    """The contender does not offer this case."""


def decomposition(values, axes, scores=None):
    answer = {"values": host(values), "axes": host(axes)}
    return answer if scores is None else {**answer, "scores": np.array(host(scores[:HEAD]))}


def importing(statement):
    return Job(partial(subprocess.run, [sys.executable, "-c", statement], check=True), lambda _: {})


def estimator_job(make, case, X):
    """`make()` gives a new estimator. Calls on a fitted model are timed without the fit."""
    weights = {"sample_weight": inputs.weights_for(X)} if case.weighted else {}
    model = None

    def fit():
        nonlocal model
        model = make()
        if case.call == "partial_fit":
            for batch in forms.batches(X):
                model.partial_fit(batch)
            # Reading a result pays for any work that was put off.
            return model.components_
        return (model.fit_transform if case.call == "fit_transform" else model.fit)(X, **weights)

    def answer(result):
        pca = model.estimator if isinstance(model, Prepared) else model
        scores = result if case.call in ("fit_transform", "transform") else None
        return {**decomposition(pca.singular_values_, pca.components_, scores), **_route(pca)}

    if case.call in ("fit", "fit_transform", "partial_fit"):
        return Job(fit, answer)
    fit()
    match case.call:
        case "transform" if case.batch:
            return Job(partial(model.transform, X[: case.batch]), answer)
        case "inverse_transform":
            return Job(partial(model.inverse_transform, model.transform(X)), answer)
        case "get_covariance" | "get_precision":
            return Job(getattr(model, case.call), answer)
    if hasattr(model, case.call):
        return Job(partial(getattr(model, case.call), X), answer)
    return Job(partial(_RECIPES[case.call], model, X), answer)


def _route(pca):
    if hasattr(pca, "report_"):
        report = pca.report_
        return {"route": report.solver, "passes": report.passes, "reason": report.reason}
    return {"route": pca._fit_svd_solver} if hasattr(pca, "_fit_svd_solver") else {}


def _hotelling_t2(pca, X):
    return pca.transform(X) ** 2 @ (1 / pca.explained_variance_)


def _reconstruction_error(pca, X):
    residual = X - pca.inverse_transform(pca.transform(X))
    return np.einsum("ij,ij->i", residual, residual)


_RECIPES = {"hotelling_t2": _hotelling_t2, "reconstruction_error": _reconstruction_error}
