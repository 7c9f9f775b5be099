"""The dense kernels against NumPy in float64."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from longaxis.backends.compiled.gram import gram, moments
from longaxis.backends.compiled.integer_gram import byte_gram, integer_gram
from longaxis.backends.compiled.records import STORED_TYPES
from longaxis.backends.compiled.source import Rows
from longaxis.backends.compiled.thin import affine, pack_matrix, product
from longaxis.backends.cpu import NUMPY
from longaxis.precisions.integers import find_errors

FLOATS = [np.float32, np.float64]
SHAPES = [
    *((37, width) for width in range(1, 35)),
    *((height, 19) for height in (0, 1, 2, 15, 16, 17, 255, 256, 257, 513, 1025)),
    *((33_001, width) for width in (1, 2, 3, 5)),
    (1100, 65),
    (300, 256),
    (300, 257),
    (270, 601),
]
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "sliced": lambda x: np.pad(x, 3, constant_values=99)[3:-3, 3:-3],
    "strided": lambda x: x.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "reversed": lambda x: np.asfortranarray(x[::-1, ::-1])[::-1, ::-1],
    "repeated row": lambda x: np.broadcast_to(x[:1], x.shape),
    "repeated column": lambda x: np.broadcast_to(x[:, :1], x.shape),
}


def problems(dtype, shapes=SHAPES):
    """Rows in every layout, prepared as tall data, wide data and not at all, with their Y."""
    rng = np.random.default_rng(0)
    for turn, ((n, d), layout) in enumerate(itertools.product(shapes, LAYOUTS.values())):
        low = 0 if np.dtype(dtype).kind in "ub" else -100
        raw = layout((rng.uniform(low, 100, (n, d)) * (rng.random((n, d)) < 0.8)).astype(dtype))
        raw.flags.writeable = turn % 2 == 0 and raw.flags.writeable
        across, down = rng.uniform(0.5, 2, d), rng.uniform(0.5, 2, n)
        rows = [
            Rows(raw, rng.integers(-9, 9, d) / 4, None, across, down),
            Rows(raw, None, rng.integers(-9, 9, n) / 4, across, down),
            Rows(raw, rng.integers(-9, 9, d) / 4),
            Rows(raw),
        ][rng.integers(4)]
        yield rows, prepared(rows), rng.uniform(0.5, 2, n) if rng.random() < 0.5 else None


def prepared(rows):
    raw, column_shift, row_shift, column_scale, row_scale = rows
    y = raw.astype(np.float64)
    y -= 0 if column_shift is None else column_shift
    y -= 0 if row_shift is None else row_shift[:, None]
    y *= 1 if column_scale is None else column_scale
    return y * (1 if row_scale is None else row_scale[:, None])


def assert_product(found, a, b, dtype, slack=96, sizes=None):
    """Found is aᵀb, to the rounding that the columns' norms allow."""
    a = np.ones(len(b)) if a is None else a
    sizes = np.linalg.norm(b, axis=0) if sizes is None else sizes
    bound = np.multiply.outer(np.linalg.norm(a, axis=0), sizes)
    assert found.shape == bound.shape
    if dtype == np.float64:
        slack += len(b) / 4  # For NumPy's own rounding, which is biased on repeated rows.
    assert np.all(abs(found - a.T @ b) <= slack * np.finfo(dtype).eps * bound)


def check_gram(rows, y, weights, dtype):
    square, sums = gram(rows, dtype, weights)
    assert square.dtype == np.float64
    assert square.flags.c_contiguous
    assert np.array_equal(square, square.T)
    assert_product(square, y, y, dtype)
    assert_product(sums, weights, y, dtype)


def check_moments(rows, y, weights, dtype):
    sums, squares = moments(rows, dtype, weights)
    assert_product(sums, weights, y, dtype)
    np.testing.assert_allclose(squares, (y * y).sum(0), rtol=96 * np.finfo(dtype).eps)


def check_integer_gram(rows, y, weights):
    square, sums, squares, peaks = integer_gram(rows, weights, first_row=7)
    assert np.array_equal(square, square.T)
    assert_product(square, y, y, np.float32, slack=1000)
    assert_product(sums, weights, y, np.float32)
    np.testing.assert_allclose(squares, (y * y).sum(0), rtol=1e-5)
    runs = [(y[top : top + 512] ** 2).sum(0) for top in range(0, len(y) + 1, 512)]
    np.testing.assert_allclose(peaks, np.max(runs, axis=0), rtol=1e-5)


def check_byte_gram(raw):
    for shift in (None, np.arange(raw.shape[1]) * 37.0 % 300 - 20):
        y = prepared(Rows(raw, shift))
        square, sums = byte_gram(Rows(raw, shift))
        assert np.array_equal(square, y.T @ y)
        assert np.array_equal(sums, y.sum(0))


def check_affine(rows, y, width, dtype, out_dtype):
    rng = np.random.default_rng(width)
    matrix = rng.standard_normal((y.shape[1], width)).astype(dtype)
    bias = rng.standard_normal(width)
    coarser = min(dtype, out_dtype, key=lambda kind: np.dtype(kind).itemsize)
    for order in "CF":
        frame = np.full((len(y) + 2, width + 2), 7, out_dtype, order)
        out = frame[1:-1, 1:-1]
        affine(rows, pack_matrix(matrix), bias, out)
        extended = np.vstack([y.T, -np.ones(len(y))])
        assert_product(out, extended, np.vstack([matrix, bias]), coarser)
        affine(rows, matrix, None, out)
        assert_product(out, y.T, matrix, coarser)
        out[:] = 7
        assert np.all(frame == 7)


def check_product(rows, y, weights, width, dtype):
    rng = np.random.default_rng(width)
    basis = rng.standard_normal((y.shape[1], width)).astype(dtype)
    offset = 100 * rng.standard_normal(width) * (width % 3)
    shifts = np.outer(np.ones(len(y)) if weights is None else weights, offset)
    z = y @ basis - shifts
    # The rounding of Z follows the size of its terms, though they may cancel.
    sizes = np.linalg.norm(abs(y) @ abs(basis) + abs(shifts), axis=0)
    tall, square, sums = product(rows, basis, offset if offset.any() else None, weights)
    assert_product(tall, y, z, dtype, sizes=sizes)
    assert_product(sums, weights, z, dtype, sizes=sizes)
    assert np.all(abs(square - z.T @ z) <= 96 * np.finfo(dtype).eps * np.outer(sizes, sizes))


def widths():
    return itertools.cycle([1, 2, 7, 8, 9, 16, 17, 24, 32, 33, 50, 130, 300])


@pytest.mark.parametrize("dtype", FLOATS)
def test_gram_and_moments(dtype):
    for problem in problems(dtype):
        check_gram(*problem, dtype)
        check_moments(*problem, dtype)


def test_integer_gram():
    for problem in problems(np.float32):
        check_integer_gram(*problem)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.bool_])
def test_byte_gram_is_exact(dtype):
    for rows, *_ in problems(dtype):
        check_byte_gram(rows.raw)
    extremes = np.random.default_rng(0).choice([0, 127, 128, 255], (3000, 20))
    extremes[:, :4] = [0, 127, 128, 255]
    check_byte_gram(extremes.astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_affine_and_product(dtype):
    for (rows, y, weights), width in zip(problems(dtype), widths(), strict=False):
        check_affine(rows, y, width, dtype, dtype)
        check_product(rows, y, weights, width, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("height", [8, 64, 200, 203])
def test_affine_of_rows_that_it_reads_where_they_lie(height, dtype):
    whole = np.random.default_rng(0).standard_normal((2 * height + 1, 601)).astype(dtype)
    inner = whole[1 : height + 1, 1:-1]
    columns = np.asfortranarray(whole)[1 : height + 1, 1:-1]
    for raw in (inner, columns, whole[1::2], inner[::-1], np.broadcast_to(inner[0], inner.shape)):
        for width in (3, 8, 50):
            check_affine(Rows(raw), raw.astype(float), width, dtype, dtype)


def test_affine_converts_its_results():
    for rows, y, _ in problems(np.float32, [(40, 300)]):
        check_affine(rows, y, 21, np.float64, np.float32)
        check_affine(rows, y, 21, np.float32, np.float64)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("stored", [*STORED_TYPES, "?", "u4", "u8", ">f4"])
def test_other_stored_types(stored, dtype):
    for problem in problems(stored, [(37, 21)]):
        check_moments(*problem, dtype)


def test_wide_types_are_shifted_before_they_are_rounded():
    raw = np.random.default_rng(0).standard_normal((100, 5)) + 1e9
    rows = Rows(raw, raw.mean(0))
    check_moments(rows, prepared(rows), None, np.float32)


def everything(raw):
    matrix = np.linspace(1, 2, raw.shape[1] * 5, dtype=np.float32).reshape(-1, 5)
    rows, out = Rows(raw), np.empty((len(raw), 5), np.float32)
    affine(rows, matrix, None, out)
    results = gram(rows, "f4"), moments(rows, "f4"), integer_gram(rows)[:3], product(rows, matrix)
    return [out, *itertools.chain(*results)]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("width", [3, 21])
def test_values_that_are_not_finite_reach_every_result(value, width):
    for place in ((0, 0), (5000, 1), (33_000, width - 1)):
        raw = np.ones((33_001, width), np.float32)
        raw[place] = value
        assert not any(np.isfinite(result).all() for result in everything(raw))
        for square in (gram(Rows(raw), "f4")[0], integer_gram(Rows(raw)).square):
            assert np.flatnonzero(~np.isfinite(np.diag(square))).tolist() == [place[1]]


@pytest.mark.parametrize("width", [3, 45])
def test_bits_depend_on_neither_alignment_nor_other_threads(width):
    values = np.random.default_rng(0).standard_normal((33_001, width)).astype(np.float32)
    copies = [np.pad(values.ravel(), (skip, 0))[skip:].reshape(values.shape) for skip in range(16)]
    expected = everything(values)
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(everything, copies):
            assert all(map(np.array_equal, results, expected))


def test_opposite_infinities_give_nan_without_a_warning():
    raw = np.ones((33_001, 2), np.float32)
    raw[:2, 0] = np.inf, -np.inf
    assert np.isnan(gram(Rows(raw), "f4")[1][0])
    assert np.isnan(moments(Rows(raw), "f4")[0][0])


def test_integers_keep_a_zero_column_and_survive_any_scale():
    raw = np.random.default_rng(0).standard_normal((2000, 5)) * [1, 0, 1e-15, 1e15, 1e-25]
    raw = raw.astype(np.float32)
    square = integer_gram(Rows(raw)).square
    assert not square[1].any()
    y = raw[:, :4].astype(np.float64)
    assert_product(square[:4, :4], y, y, np.float32, slack=1000)
    assert 0 <= square[4, 4] < 1e-40


def hard_inputs():
    rng = np.random.default_rng(0)
    height, width = 20_000, 16
    normal = rng.standard_normal((height, width))
    yield rng.random((height, width)) < 0.1
    yield np.eye(width)[rng.integers(width, size=height)]
    yield normal[np.arange(height) % 3]
    yield np.hstack([normal, normal + 0.01 * normal[::-1]])
    yield rng.standard_cauchy((height, width))
    yield np.vstack([normal, 1e4 * normal[0]])
    yield normal[:20]


def test_integer_rounding_stays_within_its_model():
    for raw in hard_inputs():
        raw = raw.astype(np.float32)
        rows = Rows(raw, raw.mean(0))
        y, found = prepared(rows), integer_gram(rows)
        values, vectors = np.linalg.eigh(y.T @ y)
        _, relative, per_column, _ = find_errors(None, NUMPY, found)
        allowed = relative * abs(values) + per_column @ vectors**2
        errors = abs(vectors.T @ (found.square - y.T @ y) @ vectors)
        assert np.all(errors <= np.sqrt(np.outer(allowed, allowed)))


def test_wrong_arguments_are_refused():
    rows, matrix = Rows(np.ones((4, 3))), np.ones((3, 2))
    with pytest.raises(ValueError, match="3 entries"):
        gram(rows._replace(column_shift=np.ones(4)), np.float64)
    with pytest.raises(TypeError, match="cannot read"):
        gram(Rows(np.ones((4, 3), complex)), np.float64)
    with pytest.raises(ValueError, match="Cannot multiply"):
        product(rows, matrix.T)
    with pytest.raises(ValueError, match="shape"):
        affine(rows, matrix, None, np.empty((3, 2)))
    with pytest.raises(ValueError, match="Only bytes"):
        byte_gram(rows)
