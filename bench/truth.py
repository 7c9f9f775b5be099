"""The true answer for the data as stored, in float64, by neither longaxis nor scikit-learn."""

import math

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from bench import inputs
from bench.cache import cached
from bench.inputs import blocks, host

SPARE = 12
"""Values past the last component, which set its gaps."""


def truth_for(case):
    """A dict of arrays: `values`, `axes`, `mean` and `scale`, or for lstsq `solution`."""

    def write(path):
        X = inputs.numbers(case.data)
        np.savez(path, **(_least_squares(X) if solving else _decomposition(case, X)))

    solving, scaled = case.call == "lstsq", case.options.get("scale", False)
    key = (case.data, case.count, case.centred, scaled, case.weighted, solving)
    if case.data.on_card:
        # The random numbers may differ between cards and versions.
        cupy = inputs.array_module(True)
        key += (cupy.__version__, cupy.cuda.runtime.getDeviceProperties(0)["name"])
    with np.load(cached(key, ".npz", write)) as file:
        return dict(file)


def _decomposition(case, X):
    wanted = min(case.count + SPARE, *X.shape)
    if scipy.sparse.issparse(X):
        return _sparse(X.astype(float), wanted, case.centred)
    xp = inputs.array_module(case.data.on_card)
    weights = xp.asarray(inputs.weights_for(X)) if case.weighted else xp.ones(len(X))
    total, mean, scale = weights.sum(), xp.zeros(X.shape[1]), xp.ones(X.shape[1])
    # The second round removes the rounding of the first.
    for _ in range(2 * case.centred):
        mean = mean + sum(weights[rows] @ (X[rows] - mean) for rows in blocks(X)) / total

    def parts():
        return ((X[rows] - mean) * xp.sqrt(weights[rows, None]) / scale for rows in blocks(X))

    if case.options.get("scale"):
        scale = xp.sqrt(sum((part**2).sum(axis=0) for part in parts()) / (total - 1))
    if len(X) < X.shape[1]:
        _, values, axes = np.linalg.svd(np.vstack(list(parts())), full_matrices=False)
    else:
        values, axes = _roots(host(sum(part.T @ part for part in parts())), wanted)
        # Past this condition, squaring costs more than a hundredth of the float64 tolerance.
        if values[-1] < 1e-3 * values[0]:
            factors = [xp.linalg.qr(part, mode="r") for part in parts()]
            _, values, axes = np.linalg.svd(host(xp.linalg.qr(xp.vstack(factors), mode="r")))
    mean, scale = host(mean), host(scale)
    return {"values": values[:wanted], "axes": axes[:wanted], "mean": mean, "scale": scale}


def _sparse(X, wanted, centred):
    rows, width = X.shape
    mean = np.asarray(X.mean(axis=0)).ravel() * centred
    gram = LinearOperator(
        (width, width), lambda v: X.T @ (X @ v) - rows * (mean @ v) * mean, dtype=float
    )
    values, axes = _roots(gram, wanted)
    return {"values": values, "axes": axes, "mean": mean, "scale": np.ones(width)}


def _roots(gram, wanted):
    size = gram.shape[0]
    if isinstance(gram, LinearOperator) or size > max(3000, 20 * wanted):
        start = np.random.default_rng(0).standard_normal(size)
        squares, vectors = eigsh(gram, wanted, v0=start, tol=0)
    else:
        squares, vectors = np.linalg.eigh(gram)
    order = np.argsort(-squares)[:wanted]
    return np.sqrt(np.maximum(squares[order], 0)), vectors[:, order].T


def _least_squares(X):
    """NumPy's solution, refined with residuals of more than double precision."""
    targets = inputs.targets_for(X)
    plain = np.linalg.lstsq(X, targets)[0]
    gram, solution = np.matmul(X.T, X, dtype=float), plain.astype(float)
    for _ in range(2):
        terms = []
        for rows in blocks(X):
            block = X[rows].astype(float)
            exact, rest = _split_product(block, solution)
            terms += _split_product(block.T, targets[rows] - exact - rest)
        solution += np.linalg.solve(gram, [math.fsum(column) for column in np.transpose(terms)])
    return {"solution": solution, "numpy": plain}


def _split_product(A, v):
    """A @ v as an exact part and a small rest. Long double is only a double on some platforms."""
    A_high, v_high = _leading_bits(A), _leading_bits(v)
    return A_high @ v_high, A_high @ (v - v_high) + (A - A_high) @ v


def _leading_bits(A):
    """On a grid of 16 bits, a sum of up to 2²¹ products is exact."""
    unit = 2.0 ** (np.frexp(np.abs(A).max())[1] - 16)
    return np.round(A / unit) * unit
