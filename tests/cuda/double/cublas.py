"""cupy.cublas, with its hidden copies and its one wrong answer. It ignores CUPY_TF32."""

import ctypes

import numpy as np

from tests.cuda.double import machine
from tests.cuda.double.arrays import factors, hidden_copy, read

TYPES = {"CUDA_R_8I": np.int8, "CUDA_R_32I": np.int32}
CONSTANTS = {f"CUBLAS_{name}": name for name in ("OP_N", "OP_T", "COMPUTE_32I", "GEMM_DEFAULT")}


def _operands(out, *inputs):
    machine.now.require("cublas")
    assert all(x.ndim == 2 and x.dtype == out.dtype for x in (out, *inputs))
    if out.dtype not in (np.float32, np.float64):
        raise TypeError("invalid dtype")
    assert all(x.size for x in inputs), "cuBLAS refuses a leading dimension of 0"
    assert not any(np.may_share_memory(out._values, x._values) for x in inputs)
    return out._touch(writes=True), *read(inputs)


def _accumulate(target, a, b, beta, where=True):
    if not machine.now.dry:
        with np.errstate(all="ignore"):
            np.copyto(target, a @ b + beta * target if beta else a @ b, where=where)


def gemm(transa, transb, a, b, out, beta=0.0):
    target, a, b = _operands(out, a, b)
    a, b = {"N": a, "T": a.T}[transa], {"N": b, "T": b.T}[transb]
    assert target.shape == (len(a), b.shape[1])
    copies = [hidden_copy(x) for x in (a, b) if not x.flags.forc]
    if not target.flags.f_contiguous and (copies or not target.flags.c_contiguous):
        copies += [hidden_copy(target), hidden_copy(target)]
    _accumulate(target, a, b, beta)
    machine.now.launch(*factors(a, b), *[target] * (1 + bool(beta)), flops=2 * a.size * b.shape[1])
    return out


def syrk(trans, a, out, beta=0.0, lower=False):
    target, a = _operands(out, a)
    assert target.flags.forc
    assert a.flags.forc or target.flags.c_contiguous, "CuPy gives wrong numbers and no error"
    if not (a.flags.c_contiguous if target.flags.c_contiguous else a.flags.f_contiguous):
        hidden_copy(a)
    a, triangle = {"N": a, "T": a.T}[trans], np.tri(len(target), dtype=bool)
    _accumulate(target, a, a.T, beta, triangle if lower else triangle.T)
    machine.now.launch(a, target, flops=a.size * (len(a) + 1))
    return out


def _batch(values, dtype, leading, stride, count, rows, columns):
    """Matrices in column order, as cuBLAS finds them from an address."""
    assert values.dtype == dtype
    assert values.flags.c_contiguous
    assert not (leading | stride) * values.itemsize % 16, "cuBLAS is slow, or refuses"
    assert rows <= leading < 2**31
    assert (count - 1) * stride + (columns - 1) * leading + rows <= values.size
    strides = np.multiply((stride, 1, leading), values.itemsize)
    return np.lib.stride_tricks.as_strided(values, (count, rows, columns), strides)


def gemm_of_bytes(handle, transa, transb, m, n, k, alpha, *rest):
    machine.now.require("cublas")
    a, b, beta, c, (count, *how) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    assert handle == machine.current_card()
    assert [transa, transb, *how] == ["OP_T", "OP_N", "COMPUTE_32I", "GEMM_DEFAULT"]
    assert [ctypes.c_int32.from_address(scalar).value for scalar in (alpha, beta)] == [1, 0]
    assert k < 2**17, "a sum could overflow"
    left, right = (_batch(read(x), *more, count, k, size) for (x, *more), size in ((a, m), (b, n)))
    target = _batch(c[0]._touch(writes=True), *c[1:], count, m, n)
    if not machine.now.dry:
        target[...] = left.mT.astype(float) @ right.astype(float)
    machine.now.launch(left, target, flops=2 * target.size * k)
