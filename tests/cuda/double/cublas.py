"""cupy.cublas, with its hidden copies and its one wrong answer. It ignores CUPY_TF32."""

import numpy as np

from tests.cuda.double import machine
from tests.cuda.double.arrays import factors, hidden_copy, read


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
