"""Applying a model with PyTorch's or JAX's own operations, to arrays whose values cannot be read.

Under jit, export, vmap or grad, those libraries trace a function: they call it with a stand-in
array that records what is done to it. `torch_graphs` is imported only where a tensor has been
seen, because PyTorch is optional and slow to import.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING

import array_api_compat as compat
import numpy as np

from longaxis.backends.affine_steps import MakeAffineSteps
from longaxis.dtypes import Host, stored_as

if TYPE_CHECKING:
    import jax
    import torch


def is_traced(array: object) -> bool:
    """Whether the array is such a stand-in."""
    if compat.is_torch_array(array):
        from longaxis.backends import torch_graphs

        return torch_graphs.is_traced(array)
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(array, jax.core.Tracer)


def uncompiled[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """Keep torch.compile out of a method. It would freeze the model, and miss a later refit."""

    @wraps(method)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        compiler = sys.modules.get("torch.compiler")
        if compiler is not None and compiler.is_dynamo_compiling():
            return compiler.disable(method)(*arguments, **keywords)
        return method(*arguments, **keywords)

    return call


def wants_gradient(array: object) -> bool:
    """Whether PyTorch expects to differentiate whatever is computed from this array."""
    return (
        compat.is_torch_array(array)
        and array.requires_grad
        and sys.modules["torch"].is_grad_enabled()
    )


def record(array: torch.Tensor | jax.Array, make: MakeAffineSteps) -> torch.Tensor | jax.Array:
    """Apply the steps to a traced array. The model's arrays become constants of the trace."""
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


def with_gradient(array: torch.Tensor, result: torch.Tensor, matrix: Host) -> torch.Tensor:
    """Let gradients flow back from `result`, which is `array` · `matrix` plus a constant."""
    from longaxis.backends import torch_graphs

    return torch_graphs.Computed.apply(array, [result], matrix)
