"""PyTorch's side of `tracing`. It is imported only once a tensor has been seen."""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from longaxis.dtypes import Host, stored_as

if TYPE_CHECKING:
    from longaxis.backends.tracing import MakeSteps


def is_traced(tensor: Any) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or tensor.is_meta:
        return True
    recorder = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return (
        (recorder is not None and recorder.get_proxy_mode() is not None)
        or type(tensor).__name__ in ("FakeTensor", "FunctionalTensor")
        or _is_wrapped(tensor)
        # Under torch.func.grad, whatever is made from a plain tensor is wrapped too.
        or _is_wrapped(tensor.detach())
        or forward_ad.unpack_dual(tensor).tangent is not None
    )


def _is_wrapped(tensor: Any) -> bool:
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


def record(tensor: Any, make: MakeSteps) -> Any:
    arrays, operand, dtype = _constants(make, tensor.dtype, int(tensor.shape[-1]))
    matrix, bias, *shifts = (a if a is None else a.to(tensor.device) for a in arrays)
    rows, kind = tensor.to(operand), tensor.device.type
    for shift in shifts:
        rows = rows - shift
    is_lowered = not tensor.is_meta and torch.is_autocast_enabled(kind)
    with torch.autocast(kind, enabled=False) if is_lowered else nullcontext():
        rows = rows @ matrix
    return (rows if bias is None else rows + bias).to(dtype)


def _constants(make: MakeSteps, dtype: Any, width: int) -> tuple[list[Any], Any, Any]:
    def tensors() -> tuple[list[Any], Any, Any]:
        steps = make(stored_as(dtype).output, width)
        operand = steps.matrix.dtype
        arrays = (steps.matrix, steps.bias, *steps.shifts(operand))
        made = [a if a is None else torch.from_numpy(a.astype(operand)) for a in arrays]
        return made, getattr(torch, operand.name), getattr(torch, steps.dtype.name)

    # A trace belongs to its thread. In another, attributes that are tensors can still be read.
    with ThreadPoolExecutor(1) as untraced:
        return untraced.submit(tensors).result()


class Computed(torch.autograd.Function):
    """The result of an affine map that was computed outside PyTorch."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Any, boxed: list[Any], matrix: Host) -> Any:
        # The result comes in a list: were it an input, it could not be edited in place.
        return boxed[0].detach()

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.matrix, context.dtype = inputs[2].T.copy(), inputs[0].dtype

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        given = gradients[0]
        matrix = torch.from_numpy(context.matrix).to(given.device)
        # TF32 lowers only a card's float32 products.
        matrix = matrix.double() if given.is_cuda else matrix
        with torch.autocast(given.device.type, enabled=False):
            return (given.to(matrix.dtype) @ matrix).to(context.dtype), None, None
