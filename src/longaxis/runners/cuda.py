"""One CUDA card, on the caller's current stream."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from longaxis.backends.cuda import CudaBackend
from longaxis.errors import DeviceError
from longaxis.runners.runner import Resources, Runner, Uploader
from longaxis.runners.staging import StagedUploader


class CudaRunner(Runner):
    backend: CudaBackend
    block_bytes = 2**28

    def __init__(self, backend: CudaBackend, resources: Resources) -> None:
        super().__init__(backend, resources)
        self._uploaders: list[StagedUploader] = []
        # A pass holds several blocks at once, beside any data that is kept on the card.
        self.block_bytes = max(1, min(self.block_bytes, self.budget // 16))

    def __enter__(self) -> Self:
        # CuPy computes and allocates on the current device, whatever `device=` says.
        self.backend.device.__enter__()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        try:
            for uploader in self._uploaders:
                uploader.close()
        finally:
            super().__exit__(*error)
            self.backend.device.__exit__(*error)
        name, cause = self.backend.name, error[1]
        if isinstance(cause, self.backend.cupy.cuda.memory.OutOfMemoryError):
            raise MemoryError(
                f"{name} ran out of memory ({cause}). Free other arrays on the card, "
                "lower memory_limit, or pass host data, which is streamed in blocks."
            ) from cause
        if isinstance(cause, np.linalg.LinAlgError):
            raise DeviceError(
                f"A factorisation on {name} failed ({cause}). "
                "Try device='cpu', and please report this."
            ) from cause

    def uploader(self, shape: tuple[int, int]) -> Uploader:
        self._uploaders.append(StagedUploader(self.backend, shape, self.budget))
        return self._uploaders[-1]

    def _capacity(self) -> int:
        """What is free as the call begins. The driver counts CuPy's cache as used."""
        with self.backend.device as device:
            pool = self.backend.cupy.get_default_memory_pool()
            free, limit = device.mem_info[0] + pool.free_bytes(), pool.get_limit()
            return int(min(free, limit - pool.used_bytes()) if limit else free)
