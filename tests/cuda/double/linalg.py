"""Factorisations that, like cuSOLVER's, fail in silence unless their status is asked for."""

import math
from contextlib import contextmanager

import numpy as np

from tests.cuda.double import machine
from tests.cuda.double.arrays import hidden_copy, mover
from tests.cuda.double.machine import Allocation, get_current_stream

_WORKSPACE = {"eigh": 1040, "svd": 1040}
"""The entries for each matrix of a batch."""
_LARGEST_BATCHED = {"qr": 0, "svd": 32, "solve": 256}
"""Past these sides, CuPy calls cuSOLVER for one matrix after another."""


@contextmanager
def errstate(*, linalg=None):
    thread = machine.now.thread
    before, thread.linalg = thread.linalg, linalg
    try:
        yield
    finally:
        thread.linalg = before


def factorisation(name):
    function = getattr(np.linalg, name)

    def run(matrix, *others, **options):
        if matrix.dtype not in (np.float32, np.float64):
            raise TypeError(f"array type {matrix.dtype} is unsupported in linalg")
        machine.now.require("cusolver")
        hidden_copy(matrix)
        if matrix.ndim > 2:
            count = math.prod(matrix.shape[:-2])
            is_loop = max(matrix.shape[-2:]) > _LARGEST_BATCHED.get(name, math.inf)
            machine.now.work.update(factorised=count, looped=count * is_loop)
            Allocation(count * _WORKSPACE.get(name, 0) * matrix.itemsize)
        fault = machine.now.faults.get(name) if np.isfinite(matrix).all() else "nan"
        rubbish = np.eye(*matrix.shape[-2:], dtype=matrix.dtype) + np.zeros_like(matrix)
        try:
            result = function(rubbish if fault else matrix, *others, **options)
        except np.linalg.LinAlgError:
            fault, result = "status", function(rubbish, *others, **options)
        if machine.now.thread.linalg == "raise":
            get_current_stream().synchronize()
            if fault == "status":
                raise np.linalg.LinAlgError(f"Error reported by {name} in cuSOLVER.")
        if fault == "nan":
            (result[-1] if isinstance(result, tuple) else result)[...] = np.nan
        return result

    return mover(run)


@mover
def solve_triangular(triangles, sides, lower=False):
    return np.linalg.solve((np.tril if lower else np.triu)(triangles), sides)
