"""Factorisations that, like cuSOLVER's, fail in silence unless their status is asked for."""

from contextlib import contextmanager

import numpy as np

from tests.cuda.double import machine
from tests.cuda.double.arrays import hidden_copy, mover
from tests.cuda.double.machine import get_current_stream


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
