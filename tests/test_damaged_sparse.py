"""Sparse matrices whose flags are stale, or whose arrays describe no matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils.sparsefuncs import inplace_swap_column

import longaxis
from longaxis import PCA


def matrix(format="csr"):
    return sparse.random_array((400, 30), density=0.2, format=format, rng=0)


def test_a_stale_flag_is_not_trusted():
    A = sparse.random_array((20000, 200), density=0.01, format="csr", rng=0)
    assert A.has_canonical_format
    inplace_swap_column(A, 0, 199)
    indices = A.indices.copy()
    assert_allclose(PCA(3).fit(A).singular_values_, PCA(3).fit(A.toarray()).singular_values_)
    assert_array_equal(A.indices, indices)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_duplicates_behind_a_stale_flag_are_added(format):
    A = matrix(format)
    A.sum_duplicates()
    (A.col if format == "coo" else A.indices)[::3] = 0
    assert_allclose(PCA(3).fit_transform(A), PCA(3).fit_transform(A.toarray()), atol=1e-9)


@pytest.mark.parametrize("dtype", ["int16", "uint32", ">i4"])
def test_indices_of_any_integer_type(dtype):
    A = matrix()
    expected, A.indices = PCA(3).fit_transform(A), A.indices.astype(dtype)
    assert_allclose(PCA(3).fit_transform(A), expected)


DAMAGE = {
    "count from 1": ("indices", lambda a: a + 1),
    "run from -1": ("indices", lambda a: a - 1),
    "not integers": ("indices", lambda a: a * 1.0),
    "past the": ("data", lambda a: a[:-1]),
    "begins at 1": ("indptr", lambda a: a + 1),
    "has shape": ("indptr", lambda a: a[:-1]),
    "falls": ("indptr", lambda a: np.r_[a[0], a[-1], a[2:]].astype(a.dtype)),
}


def damaged(message, format="csr"):
    A, (name, change) = matrix(format), DAMAGE[message]
    setattr(A, name, change(getattr(A, name)))
    return A


@pytest.mark.parametrize("message", DAMAGE)
@pytest.mark.parametrize("format", ["csr", "csc", "bsr"])
def test_damage_is_refused_by_every_call(message, format):
    A, pca = damaged(message, format), PCA(2).fit(matrix())
    calls = (PCA(2).fit, PCA(2).partial_fit, pca.transform, pca.score, pca.impute, longaxis.svd)
    for call in (*calls, lambda A: longaxis.lstsq(A, np.ones(400))):
        with pytest.raises(ValueError, match=f"damaged.*{message}"):
            call(A)


def test_other_formats():
    coo, lil = matrix("coo"), matrix("lil")
    coo.row[5], lil.rows[0][-1] = 400, 30
    for A in (coo, lil):
        with pytest.raises(ValueError, match="damaged"):
            PCA(2).fit(A)


class Backed:
    """As a backed AnnData's matrix, whose arrays are read straight from the file."""

    format, shape = "csr", (400, 30)

    def __init__(self, A):
        self.group = {name: getattr(A, name) for name in ("data", "indices", "indptr")}

    def __getitem__(self, rows):
        raise NotImplementedError


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_in_a_file(message):
    with pytest.raises(ValueError, match="damaged"):
        PCA(2).fit(Backed(damaged(message)))
    assert PCA(2).fit(Backed(matrix())).n_samples_ == 400
