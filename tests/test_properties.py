"""A hunt for a fit that misses the contract, or whose true error passes its report.

LONGAXIS_EXAMPLES=20000 makes it long, and random in place of seeded.
"""

import os
import warnings
from functools import reduce

import numpy as np
import scipy.sparse
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from longaxis import PCA, AccuracyWarning
from tests.support import problems
from tests.support.oracle import check_fit
from tests.support.places import on_cpu

EXAMPLES = int(os.environ.get("LONGAXIS_EXAMPLES", "0"))
SOLVERS = ["auto"] * 4 + ["full", "covariance_eigh", "covariance_svd", "refined", "randomized"]
ROUTES = ["16-bit", "whole numbers", "float32", "float64", "Krylov", "sweeps", "refinement", "SVD"]
"""pytest's --hypothesis-show-statistics says how often each was reached."""
LAYOUTS = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "sparse": scipy.sparse.csr_array,
}


@st.composite
def small_shapes(draw):
    short = draw(st.integers(2, 14) | st.integers(2, 70))
    long = draw(st.integers(short, 60_000 // short) | st.integers(short, 3 * short))
    return draw(st.sampled_from([(long, short - 1), (long, short), (short, long)]))


@st.composite
def large_shapes(draw):
    """Long enough for 16-bit integer products, or broad enough for the iterations."""
    long_and_thin = st.tuples(st.integers(4096, 7000), st.integers(48, 72))
    long, short = draw(long_and_thin | st.tuples(st.integers(450, 900), st.integers(130, 450)))
    return draw(st.sampled_from([(long, short), (short, long)]))


@st.composite
def matrices(draw, shapes, dtypes):
    shape = draw(shapes)
    kind, seed = draw(st.sampled_from([*problems.KINDS, *[None] * 5])), draw(st.integers(0, 2**32))
    if kind is None:
        X = problems.conditioned(*shape, 10 ** draw(st.floats(0, 16)), seed)
    else:
        X = problems.make(kind, *shape, seed)
    X = X + draw(st.sampled_from([0, 0, 1, 1e3, 1e6]))
    dtype = draw(st.sampled_from(dtypes))
    if dtype == "uint8":
        return ((X - X.min()) / (np.ptp(X) or 1) * 255).astype(dtype)
    if dtype == "int64":
        return (X * 100).astype(dtype) + draw(st.sampled_from([0, 2**62]))
    exponent = draw(st.sampled_from([0, 0, 0, -1, 1])) * (25 if dtype == "float32" else 250)
    return (X * 10.0**exponent).astype(dtype)


@st.composite
def weights_for(draw, rows):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    choices = [rng.integers(0, 4, rows) * 1.0, rng.random(rows) / rows, rng.lognormal(0, 4, rows)]
    weights = draw(st.sampled_from([None] * 4 + choices))
    if weights is not None:
        weights[:2] = weights.max() or 1
    return weights


def hunt(share):
    return settings(
        max_examples=int((EXAMPLES or 400) * share) or 1,
        derandomize=not EXAMPLES,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


@hunt(1)
@given(matrices(small_shapes(), ["float32", "float64"] * 3 + ["uint8", "int64"]), st.data())
def test_the_report_and_the_contract_hold(X, data):
    check_any_fit(X, data.draw)


@hunt(1 / 8)
@given(matrices(large_shapes(), ["float32"] * 3 + ["float64", "uint8"]), st.data())
def test_they_hold_on_the_routes_of_larger_data(X, data):
    check_any_fit(X, data.draw)


def check_any_fit(X, draw):
    rows = len(X)
    weights = draw(weights_for(rows))
    limit = min(rows if weights is None else np.count_nonzero(weights), X.shape[1])
    few = st.integers(1, min(limit, 12))
    options = {
        "n_components": draw(st.none() | st.integers(1, limit) | few | st.just(0.9)),
        "svd_solver": draw(st.sampled_from(SOLVERS)),
        "center": draw(st.sampled_from([True, True, True, False])),
        "scale": draw(st.sampled_from([False, False, False, True])),
        "whiten": draw(st.booleans()),
        "tol": draw(st.sampled_from([None] * 6 + [0, 1e-2])),
    }
    layout = LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))]
    cuts = sorted(draw(st.just([]) | st.lists(st.integers(0, rows), max_size=8)))
    # A stream keeps a square matrix of the data's width.
    cuts = cuts if X.shape[1] <= 400 else []
    parts = [
        {"X": layout(X[part]), "sample_weight": None if weights is None else weights[part]}
        for part in np.split(np.arange(rows), cuts)
    ]
    backend = on_cpu(kernels=draw(st.booleans()))
    with backend, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AccuracyWarning)
        if not cuts:
            pca = PCA(**options).fit(**parts[0])
        elif draw(st.booleans()):
            pca = reduce(PCA.merge, (PCA(**options).partial_fit(**part) for part in parts))
        else:
            pca = reduce(lambda pca, part: pca.partial_fit(**part), parts, PCA(**options))
        report = pca.report_
    for route in ROUTES:
        if route in report.reason:
            event(route)
    assert not caught or options["svd_solver"].startswith("covariance"), report
    check_fit(pca, X, weights, contract=not caught)
