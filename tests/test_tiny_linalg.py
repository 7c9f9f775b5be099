"""Tiny NumPy arrays skip the passes, and must give what the passes give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longaxis import lstsq, svd
from tests.support import problems
from tests.support.oracle import errors_of, truth_of


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(256, 10), (10, 256), (90, 90)])
@pytest.mark.parametrize("kind", ["gaussian", "mixed_units", "repeated_rows", "flags"])
def test_svd_meets_the_contract(kind, shape, dtype):
    A = problems.make(kind, *shape).astype(dtype)
    U, S, Vh = svd(A, tol=0)
    assert U.dtype == S.dtype == Vh.dtype == dtype
    assert errors_of(S, Vh, truth_of(A, center=False), tol=0).excess <= 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_signs_types_and_solutions_are_those_of_a_pass(dtype):
    A, b = problems.falling(200, 10).astype(dtype), np.arange(200, dtype=dtype)
    results = (*svd(A, 3), lstsq(A, b), lstsq(A, b, rank=4))
    by_pass = (*svd(A, 3, device="cpu"), *(lstsq(A, b, rank=r, device="cpu") for r in (None, 4)))
    for result, expected in zip(results, by_pass, strict=True):
        assert result.dtype == expected.dtype
        assert_allclose(result, expected, atol=1e3 * np.finfo(dtype).eps * np.abs(expected).max())
