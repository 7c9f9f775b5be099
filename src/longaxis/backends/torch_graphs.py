"""PyTorch's side of `tracing`. It is imported only once a tensor has been seen."""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import torch
from torch.autograd import forward_ad
from torch.autograd.function import FunctionCtx

from longaxis.backends.affine_steps import MakeAffineSteps
from longaxis.dtypes import Host, stored_as


def is_traced(tensor: torch.Tensor) -> bool:
    """PyTorch has many ways to trace a function, and no single test that covers them all."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or tensor.is_meta:
        return True
    recorder = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return (
        (recorder is not None and recorder.get_proxy_mode() is not None)
        # These classes are in private modules, so they are recognised by name.
        or type(tensor).__name__ in ("FakeTensor", "FunctionalTensor")
        or _is_wrapped(tensor)
        # Under torch.func.grad, whatever is made from a plain tensor is wrapped too.
        or _is_wrapped(tensor.detach())
        or forward_ad.unpack_dual(tensor).tangent is not None
    )


def _is_wrapped(tensor: torch.Tensor) -> bool:
    """The transforms of torch.func, such as vmap and grad, wrap the tensors that they follow."""
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


type _Constants = tuple[list[torch.Tensor], torch.dtype, torch.dtype]
"""The matrix, the bias and the shifts; the type to multiply in; and the type of the results."""


def record(tensor: torch.Tensor, make: MakeAffineSteps) -> torch.Tensor:
    arrays, operand, dtype = _constants(make, tensor.dtype, int(tensor.shape[-1]))
    matrix, bias, *shifts = (a if a is None else a.to(tensor.device) for a in arrays)
    rows, kind = tensor.to(operand), tensor.device.type
    for shift in shifts:
        rows = rows - shift
    # Autocast would take the product in 16 bits.
    is_lowered = not tensor.is_meta and torch.is_autocast_enabled(kind)
    with torch.autocast(kind, enabled=False) if is_lowered else nullcontext():
        rows = rows @ matrix
    return (rows if bias is None else rows + bias).to(dtype)


def _constants(make: MakeAffineSteps, dtype: torch.dtype, width: int) -> _Constants:
    def tensors() -> _Constants:
        steps = make(stored_as(dtype).output, width)
        operand = steps.matrix.dtype
        arrays = (steps.matrix, steps.bias, *steps.shifts(operand))
        made = [a if a is None else torch.from_numpy(a.astype(operand)) for a in arrays]
        return made, getattr(torch, operand.name), getattr(torch, steps.dtype.name)

    # A model's attributes may be tensors, whose values cannot be read during a trace. A trace
    # covers only its own thread, so they are read in another.
    with ThreadPoolExecutor(1) as untraced:
        return untraced.submit(tensors).result()


class Computed(torch.autograd.Function):
    """Gives a gradient to the result of an affine map that was computed outside PyTorch."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: torch.Tensor, boxed: list[torch.Tensor], matrix: Host) -> torch.Tensor:
        # PyTorch forbids in-place edits of an output that was also an input, so a list hides it.
        return boxed[0].detach()

    @staticmethod
    def setup_context(
        context: FunctionCtx,
        inputs: tuple[torch.Tensor, list[torch.Tensor], Host],
        output: torch.Tensor,
    ) -> None:
        context.matrix, context.dtype = inputs[2].T.copy(), inputs[0].dtype

    @staticmethod
    def backward(context: FunctionCtx, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        given = gradients[0]
        matrix = torch.from_numpy(context.matrix).to(given.device)
        # A card may round the operands of a float32 product to TF32, but never those of a float64.
        matrix = matrix.double() if given.is_cuda else matrix
        with torch.autocast(given.device.type, enabled=False):
            return (given.to(matrix.dtype) @ matrix).to(context.dtype), None, None
