"""One CUDA card, on the caller's current stream."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Self

import numpy as np

from longaxis.backends.cuda import CudaBackend, kernel
from longaxis.backends.cuda.copies import Memo, Operands, uploaded
from longaxis.dtypes import Array
from longaxis.errors import DeviceError
from longaxis.runners.job import Blocks
from longaxis.runners.runner import Resources, Runner, Uploader
from longaxis.runners.staging import StagedUploader

_PIECES_PER_BLOCK = 16


class CudaRunner(Runner):
    backend: CudaBackend
    block_bytes = 2**28
    """Host data goes in blocks this small, so that copies overlap work and pin little memory."""
    resident_factor = 4
    """Data that is on the card already has blocks this much longer, which saves kernel launches."""

    def __init__(self, backend: CudaBackend, resources: Resources) -> None:
        super().__init__(backend, resources)
        self._uploaders: list[StagedUploader] = []

    def __enter__(self) -> Self:
        # CuPy computes and allocates on the current device, whatever `device=` says.
        self.backend.device.__enter__()
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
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

    def upload(self, vector: Array) -> Array:
        # A long vector goes in pieces. CuPy would copy all of it to pinned host memory first, and
        # round the size of that up to a power of two.
        piece = self.block_bytes // _PIECES_PER_BLOCK
        if not isinstance(vector, np.ndarray) or vector.nbytes <= piece:
            return super().upload(vector)
        total, step = len(vector), piece // vector.itemsize
        with closing(StagedUploader(self.backend, (total, 1), None)) as uploader:
            for start in range(0, total, step):
                span = slice(start, min(start + step, total))
                uploader.upload(vector[span, None], 0, span)
            return self.backend.xp.reshape(uploader.resident(), (total,))

    def operands(
        self, memo: Memo | None, make: Callable[..., Operands], *sources: object
    ) -> Operands:
        return make(*sources) if memo is None else uploaded(self.backend, memo, make, sources)

    def _probe(self, results: Array) -> Array:
        return kernel.column_sums(self.backend.cupy, results[:, -1:])[0]

    def _block_bytes(self, table: Blocks) -> int:
        wanted = self.block_bytes * (1 if table.origin.on_host else self.resident_factor)
        # A pass holds several blocks at once, beside any data that is kept on the card.
        return max(1, min(wanted, self.budget // 16))

    def _capacity(self) -> int:
        """The memory that is free now. That includes CuPy's cache, which the driver calls used."""
        with self.backend.device as device:
            pool = self.backend.cupy.get_default_memory_pool()
            free, limit = device.mem_info[0] + pool.free_bytes(), pool.get_limit()
            return int(min(free, limit - pool.used_bytes()) if limit else free)
