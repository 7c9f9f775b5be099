"""The kernel's own source: on the CPU through the double, on any card, and in NVRTC."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from longaxis.backends.cuda import kernel
from longaxis.dtypes import F32, F64

LAYOUTS = {
    "rows": lambda X: X,
    "columns": lambda X: X.T.copy().T,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


def inside(backend, X, layout):
    """X as a strided view, and the array of 7s around it."""
    frame = np.full((2 * len(X) + 2, 2 * X.shape[1] + 2), 7, X.dtype)
    frame = LAYOUTS[layout](backend.asarray(frame))
    view = frame[1:-1:2, 1:-1:2]
    view[...] = backend.asarray(X)
    return view, frame


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (17, 3), (33, 257), (20_001, 2), (0, 3)])
def test_indexing(backend, shape, layout):
    rng = np.random.default_rng(0)
    # Whole numbers, so that everything is exact.
    X = rng.integers(-9, 9, shape).astype(F32)
    vectors = [rng.integers(1, 4, shape[axis]).astype(F64) for axis in (1, 1, 0, 0)]
    sources = (LAYOUTS[layout](backend.asarray(X)), inside(backend, X, layout)[0])
    for x, out_layout, left_out in product(sources, LAYOUTS, range(5)):
        given = [None if i == left_out else backend.asarray(v) for i, v in enumerate(vectors)]
        shift, up, roots, weights = (
            np.full_like(v, i > 0) if i == left_out else v for i, v in enumerate(vectors)
        )
        Y, (y, frame) = (
            (X - shift) * up * roots[:, None],
            inside(backend, 0.0 * X @ np.eye(shape[1]), out_layout),
        )
        powers = left_out % 3
        totals = kernel.centre(backend.cupy, x, F64, kernel.Preparation(*given), y, powers)
        expected = np.full(frame.shape, 7.0)
        expected[1:-1:2, 1:-1:2] = Y
        assert_array_equal(frame.get(), expected)
        if powers:
            assert_array_equal(totals.get(), [weights @ Y, (Y * Y).sum(axis=0)][:powers])


@pytest.mark.parametrize("work", [F32, F64], ids=str)
@pytest.mark.parametrize("dtype", kernel.C_TYPES)
def test_every_type_at_its_limits(backend, dtype, work):
    limits = [0, 1] if dtype == "bool" else [0, 1, 100, -6e4]
    if "int" in dtype:
        limits = [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max]
    X = np.array(limits, dtype)[:, None]
    exact, y = kernel.exact_type(X.dtype, work), backend.empty(X.shape, work)
    steps = kernel.Preparation(backend.asarray(np.ones(1, exact)))
    totals = kernel.centre(backend.cupy, backend.asarray(X), work, steps, y, 1)
    Y = (X.astype(exact) - 1).astype(work)
    assert_array_equal(y.get(), Y)
    assert_allclose(totals.get(), [Y.sum(axis=0)], atol=1e-6 * np.abs(Y).max())


@pytest.mark.parametrize("work", [F32, F64], ids=str)
def test_every_float16(backend, work):
    X = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    y = backend.empty(X.shape, work)
    backend.store(backend.asarray(X), None, y)
    with np.errstate(invalid="ignore"):
        assert_array_equal(y.get(), X.astype(work))


def test_casts_keep_subnormals(backend):
    sizes = np.append(np.geomspace(1e-47, 1e-36, 5000), 2.0**-149 * np.arange(0, 9, 0.5))
    wide = np.concatenate([sizes, -sizes, [2.0**-126 - 2.0**-151, 1.0, np.inf, np.nan]])
    narrow = backend.astype(backend.asarray(wide), F32)
    assert_array_equal(narrow.get(), wide.astype(F32))
    assert_array_equal(backend.astype(narrow, F64).get(), wide.astype(F32))


@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("rows", [1, 2, 40])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("syrk_width", [0, 99], ids=["syrk", "gemm"])
def test_squares_add_up_in_place(backend, syrk_width, order, rows, width):
    backend.syrk_width = syrk_width
    X = np.random.default_rng(0).integers(-9, 9, (rows, width)).astype(F64, order)
    total = backend.zeros((width, width))
    for layout in (order, "C"):
        backend.add_square(backend.asarray(np.array(X, order=layout)), total)
    assert_array_equal(backend.mirrored(total).get(), 2 * X.T @ X)


PROGRAMS = [kernel.FROM_DIGITS, kernel.PURIFY] + [
    program._replace(raw=np.dtype(dtype))
    for program in (kernel.CENTRE, kernel.CENTRE._replace(work=F64), kernel.TO_DIGITS)
    for dtype in kernel.C_TYPES
]


@pytest.mark.parametrize("given", PROGRAMS, ids=lambda p: f"{p.name}-{p.raw}-{p.work}")
def test_nvrtc_compiles_it(given):
    nvrtc = pytest.importorskip("cupy.cuda").nvrtc
    pytest.importorskip("nvidia", reason="needs the NVRTC of the test-frameworks extra")
    program = nvrtc.createProgram(kernel.source(given), given.file, [], [])
    try:
        nvrtc.compileProgram(program, ["-arch=sm_90", "-ftz=true", "--std=c++17"])
    finally:
        assert not nvrtc.getProgramLog(program).strip("\0 \n")
    assert given.name.encode() in nvrtc.getCUBIN(program)
