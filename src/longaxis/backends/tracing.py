"""An affine map in PyTorch's or JAX's own operations, for arrays that a pass cannot read.

Under jit, export, vmap or grad, an array is a stand-in that records what is done to it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from longaxis.dtypes import DType, Host, stored_as


class Steps(NamedTuple):
    """((x − shift) − low) · matrix + bias, multiplied in the matrix's type."""

    matrix: Host
    dtype: DType
    """Of the results."""
    shift: Host | None = None
    """In float64, with `low` for the digits that even this type lacks."""
    low: Host | None = None
    bias: Host | None = None

    def shifts(self, operand: DType) -> list[Host]:
        """Two vectors of that type, so that a mean far from 0 costs no digits."""
        if self.shift is None or self.low is None:
            return []
        high = self.shift.astype(operand)
        return [high, ((self.shift - high) + self.low).astype(operand)]


type MakeSteps = Callable[[DType, int], Steps]
"""From the type of results that the input asks for, and the length of its last axis."""


def is_traced(array: Any) -> bool:
    if compat.is_torch_array(array):
        from longaxis.backends import torch_graphs

        return torch_graphs.is_traced(array)
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(array, jax.core.Tracer)


def uncompiled(method: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps torch.compile out of a method, whose model it would take for a constant."""

    @wraps(method)
    def call(*arguments: Any) -> Any:
        compiler = sys.modules.get("torch.compiler")
        if compiler is not None and compiler.is_dynamo_compiling():
            return compiler.disable(method)(*arguments)
        return method(*arguments)

    return call


def wants_gradient(array: Any) -> bool:
    return (
        compat.is_torch_array(array)
        and array.requires_grad
        and sys.modules["torch"].is_grad_enabled()
    )


def record(array: Any, make: MakeSteps) -> Any:
    """The map of a traced array. The model goes into the trace as constants."""
    if not array.ndim:
        raise ValueError("Expected an array whose last axis holds the columns, got a single value.")
    if compat.is_torch_array(array):
        from longaxis.backends import torch_graphs

        return torch_graphs.record(array, make)
    import jax

    steps = make(stored_as(array.dtype).output, array.shape[-1])
    # Unless 64-bit types are enabled, JAX has only float32.
    operand = np.dtype(jax.dtypes.canonicalize_dtype(steps.matrix.dtype))
    rows = array.astype(operand)
    for shift in steps.shifts(operand):
        # XLA would otherwise add the two constants first, and lose the smaller.
        rows = jax.lax.optimization_barrier(rows - shift)
    rows = jax.numpy.matmul(rows, steps.matrix.astype(operand), precision="highest")
    rows = rows if steps.bias is None else rows + steps.bias.astype(operand)
    return rows.astype(jax.dtypes.canonicalize_dtype(steps.dtype))


def with_gradient(array: Any, result: Any, matrix: Host) -> Any:
    """`result`, which a pass computed from a tensor, joined to that tensor's graph."""
    from longaxis.backends import torch_graphs

    return torch_graphs.Computed.apply(array, [result], matrix)
