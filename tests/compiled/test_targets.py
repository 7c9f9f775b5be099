"""The kernels of every target that this processor can run, with bounds checks, and the choice."""

import platform
import shutil
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

from longaxis import PCA, DeviceError, fit_stack
from longaxis.backends.compiled import gram, integer_gram, library
from longaxis.backends.compiled.records import SPARSE_TYPES, STORED_TYPES
from longaxis.backends.compiled.targets import AVX2, AVX512, NEON, TARGETS
from tests.compiled import test_dense as dense
from tests.compiled import test_small as small
from tests.compiled import test_sparse as sparse
from tests.support.children import printed_by
from tests.support.oracle import check_fit
from tests.support.places import on_cpu
from tests.support.problems import counts
from tests.test_stacks import check_stack, mixed

USABLE = [name for name, target in TARGETS.items() if target.features <= library.FEATURES]
FIT = """
import numpy as np, longaxis
from tests.support.oracle import check_fit
X = np.random.default_rng(0).integers(9, size=(1000, 20), dtype="uint8")
check_fit(pca := longaxis.PCA(3).fit(X), X)
print(pca.report_.kernels)
"""


def check_every_kernel():
    shapes = [(37, width) for width in (1, 7, 8, 16, 17, 33)] + [(0, 5), (513, 70), (130, 257)]
    for dtype in ("f4", "f8"):
        problems = dense.problems(dtype, shapes)
        for (rows, y, weights), width in zip(problems, dense.widths(), strict=False):
            dense.check_gram(rows, y, weights, dtype)
            dense.check_moments(rows, y, weights, dtype)
            dense.check_affine(rows, y, width, dtype, dtype)
            dense.check_product(rows, y, weights, width, dtype)
        for stored in STORED_TYPES:
            dense.test_other_stored_types(stored, dtype)
    dense.test_affine_converts_its_results()
    for has_vnni in {False, library.HAS_VNNI}:
        with (
            mock.patch.object(gram, "HAS_VNNI", has_vnni),
            mock.patch.object(integer_gram, "HAS_VNNI", has_vnni),
        ):
            for problem in dense.problems("f4", shapes * library.TARGET.is_x86):
                dense.check_integer_gram(*problem)
            for rows, *_ in dense.problems("u1", shapes):
                dense.check_byte_gram(rows.raw)
    for size in (1, 5, 33, 70):
        small.test_cholesky(size)
        small.test_subtracting_an_outer_product(size)
    for stored in SPARSE_TYPES:
        sparse.test_stored_types(*stored)
    with on_cpu(kernels=True):
        check_whole_fits()


def check_whole_fits():
    """These reach the QR, the eigensolvers and the filling of gaps, with remainders in each."""
    X = counts(301, 43, 0.2).astype(float)
    for solver in ("auto", "randomized", "full"):
        pca = PCA(5, svd_solver=solver)
        scores = pca.fit_transform(scipy.sparse.csr_array(X))
        check_fit(pca, X)
        np.testing.assert_allclose(scores, (X - X.mean(0)) @ pca.components_.T, atol=1e-11)
    for shape in ((33, 3), (4, 7)):
        stack = mixed(*shape, "float32")
        check_stack(fit_stack(stack), stack)
    pca = PCA(5, missing="impute").fit(X)
    X[np.random.default_rng(0).random(X.shape) < 0.3] = np.nan
    with on_cpu(kernels=False):
        expected = pca.score_samples(X)
    np.testing.assert_allclose(pca.score_samples(X), expected, rtol=1e-10)


def check_that_bounds_are_checked():
    with pytest.raises(IndexError, match="left its arrays"):
        library.run("mirror", (), np.zeros(8), 8, 8)


@pytest.mark.parametrize("target", USABLE)
def test_kernels_are_right_and_stay_in_bounds(target):
    from cpu_kernels.toolchain.library import CHECKED_LIBRARY, is_built

    assert is_built(), "Run `python run.py kernels`."
    code = f"""if True:
        import pathlib
        from longaxis.backends.compiled import targets
        targets.LIBRARY = pathlib.Path({str(CHECKED_LIBRARY)!r})
        from {__name__} import check_every_kernel, check_that_bounds_are_checked
        check_that_bounds_are_checked()
        check_every_kernel()
    """
    printed_by(code, LONGAXIS_KERNELS=target)


@pytest.mark.parametrize("target", USABLE)
def test_the_installed_kernels_are_right(target):
    code = f"from {__name__} import check_every_kernel; check_every_kernel()"
    printed_by(code, LONGAXIS_KERNELS=target)


@pytest.mark.parametrize("wanted", ["", "none", *USABLE])
def test_the_variable_picks_the_kernels_and_the_report_names_them(wanted):
    assert printed_by(FIT, LONGAXIS_KERNELS=wanted) == (wanted or USABLE[0])


def test_without_the_library_numpy_serves():
    hidden = "from longaxis.backends.compiled import targets; targets.LIBRARY /= 'absent'"
    assert printed_by(hidden + FIT, LONGAXIS_KERNELS="") == "none"


def test_the_choice():
    assert library.choose(None, AVX512.features) is AVX512
    assert library.choose(None, AVX512.features - {"avx512bw"}) is AVX2
    assert library.choose(None, AVX2.features - {"fma"}) is None
    assert library.choose(None, NEON.features) is NEON
    with pytest.raises(DeviceError, match=r"avx512 needs avx512bw, .* lacks.*: avx2, none"):
        library.choose("avx512", AVX2.features)
    with pytest.raises(DeviceError, match="neon needs neon"):
        library.choose("neon", AVX512.features)
    with pytest.raises(DeviceError, match="sse names no kernels"):
        library.choose("sse", AVX2.features)


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
@pytest.mark.parametrize(("processor", "kernels"), [("Haswell", "avx2"), ("Nehalem", "none")])
def test_an_older_processor_meets_no_instruction_that_it_lacks(processor, kernels):
    launcher = ("qemu-x86_64", "-cpu", processor)
    variables = {"LONGAXIS_KERNELS": "", "OPENBLAS_CORETYPE": processor}
    assert printed_by(FIT, launcher=launcher, **variables) == kernels
