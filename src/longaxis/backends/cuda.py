"""The CuPy backend."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from longaxis.backends.base import Backend, Rates
from longaxis.backends.libraries import lies_on
from longaxis.dtypes import F64, Array, DType
from longaxis.errors import DeviceError


def load_cupy() -> Any:
    """CuPy, once it is known to see a card. It imports without one."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "A CUDA device needs CuPy. Install the extra of longaxis that matches your CUDA "
            "version, cuda12 or cuda13 (pip install '.[cuda13]' in a clone), or use "
            "device='cpu'. Move a fitted model with model.to('cpu')."
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(
            f"CuPy finds no working NVIDIA driver and card ({error}). Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or use device='cpu'. Move a fitted model with model.to('cpu')."
        ) from error
    return cupy


class CudaBackend(Backend):
    """CuPy on one card, on the caller's current stream."""

    # From data sheets: a card has far more flops per byte, and per launch, than a CPU.
    rates = Rates(read=300.0, sparse=100.0, eigh=200.0, eigenvalues=200.0, call=2e10)

    def __init__(self, index: int | None) -> None:
        cupy = load_cupy()
        import cupyx
        from array_api_compat import cupy as xp

        cards = cupy.cuda.runtime.getDeviceCount()
        if index is not None and index >= cards:
            raise DeviceError(
                f"There is no cuda:{index}: CuPy sees {cards} card(s), numbered from 0. "
                "Check the number and CUDA_VISIBLE_DEVICES."
            )
        device = cupy.cuda.Device(index)
        super().__init__(xp, device, f"cuda:{device.id}")
        self.cupy, self.cupyx = cupy, cupyx

    @property
    def sparse(self) -> Any:
        import cupyx.scipy.sparse

        return cupyx.scipy.sparse

    def dtype(self, dtype: DType) -> Any:
        return dtype

    def asarray(self, array: Array, dtype: DType | None = None) -> Array:
        if not lies_on(array, self.device):
            array = self.to_host(array)
        return self.cupy.asarray(array, dtype=dtype)

    def empty(self, shape: tuple[int, ...], dtype: DType = F64) -> Array:
        return self.cupy.empty(shape, dtype)

    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype == F64:
            return a @ b
        # A 2-D product drops to TF32 under CUPY_TF32=1. A stacked one never does.
        return (a[None, :, :] @ b[None, :, :])[0]

    def _checking(self) -> AbstractContextManager[Any]:
        # By default CuPy never reads cuSOLVER's status.
        return self.cupyx.errstate(linalg="raise")

    def triangle(self, matrix: Array) -> Array:
        # In one call, because CuPy factorises a stack one matrix at a time.
        # R is a view that would keep the block-sized work array alive.
        return self.cupy.linalg.qr(matrix, mode="r").copy()
