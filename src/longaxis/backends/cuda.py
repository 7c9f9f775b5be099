"""The CuPy backend. With the staging beside it, this is all the code that is for CUDA alone."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from longaxis.backends.base import Backend, Rates, Uploader
from longaxis.backends.libraries import lies_on
from longaxis.backends.staging import StagedUploader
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

    block_bytes = 2**28
    # From data sheets: a card has far more flops per byte, and per launch, than a CPU.
    rates = Rates(read=300.0, sparse=100.0, eigh=200.0, call=2e10)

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
        self._cupy, self._cupyx = cupy, cupyx
        self._uploaders: list[StagedUploader] = []
        self._capacity: int | None = None

    @property
    def sparse(self) -> Any:
        import cupyx.scipy.sparse

        return cupyx.scipy.sparse

    @contextmanager
    def session(self, flops: float) -> Iterator[None]:
        # CuPy computes and allocates on the current device, whatever `device=` says.
        with self.device, super().session(flops):
            # A pass holds several blocks at once, beside any data that is kept on the card.
            self.block_bytes = max(1, min(self.block_bytes, self.budget() // 16))
            try:
                yield
            except self._cupy.cuda.memory.OutOfMemoryError as error:
                raise MemoryError(
                    f"{self.name} ran out of memory ({error}). Free other arrays on the card, "
                    "lower memory_limit, or pass host data, which is streamed in blocks."
                ) from error
            except np.linalg.LinAlgError as error:
                raise DeviceError(
                    f"A factorisation on {self.name} failed ({error}). "
                    "Try device='cpu', and please report this."
                ) from error
            finally:
                for uploader in self._uploaders:
                    uploader.close()

    def capacity(self) -> int:
        """What was free when the call began. The driver counts CuPy's cache as used."""
        if self._capacity is None:
            with self.device:
                pool = self._cupy.get_default_memory_pool()
                free = self.device.mem_info[0] + pool.free_bytes()
                limit = pool.get_limit()
                self._capacity = min(free, limit - pool.used_bytes()) if limit else free
        return self._capacity

    def dtype(self, dtype: DType) -> Any:
        return dtype

    def asarray(self, array: Array, dtype: DType | None = None) -> Array:
        if not lies_on(array, self.device):
            array = self.to_host(array)
        return self._cupy.asarray(array, dtype=dtype)

    def empty(self, shape: tuple[int, ...], dtype: DType = F64) -> Array:
        return self._cupy.empty(shape, dtype)

    def uploader(self, shape: tuple[int, int]) -> Uploader:
        self._uploaders.append(StagedUploader(self, self._cupy, self._cupyx, shape))
        return self._uploaders[-1]

    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype == F64:
            return a @ b
        # A 2-D product drops to TF32 under CUPY_TF32=1. A stacked one never does.
        return (a[None, :, :] @ b[None, :, :])[0]

    def factorising(self, flops: float) -> AbstractContextManager[Any]:
        # By default CuPy never reads cuSOLVER's status.
        return self._cupyx.errstate(linalg="raise")

    def triangle(self, block: Array) -> Array:
        # In one call, because CuPy factorises a stack one matrix at a time.
        # R is a view that would keep the block-sized work array alive.
        return self._cupy.linalg.qr(block, mode="r").copy()
