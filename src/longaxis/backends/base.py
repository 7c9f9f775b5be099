"""The backend for any array-API library."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import psutil

from longaxis.backends.libraries import to_host
from longaxis.backends.progress import Progress
from longaxis.dtypes import F64, Array, DType, Host, format_bytes
from longaxis.errors import DeviceError

T = TypeVar("T")
Scratch: TypeAlias = dict[Any, Any]
"""Buffers that one worker reuses from block to block."""


class Rates(NamedTuple):
    """Rough relative costs for planning, in units of one float64 flop of a large product.

    They are constants, because a plan that used timings would not give the same bits twice.
    """

    read: float = 40.0
    """Loading and centring one float64 entry."""
    sparse: float = 13.0
    """One flop of a sparse product."""
    eigh: float = 8.0
    """A symmetric eigendecomposition, per size³."""
    call: float = 3e7
    """The fixed cost of one step of an iteration."""


@cache
def host_memory() -> int:
    # The total and not the free memory, so that plans do not change from run to run.
    return int(psutil.virtual_memory().total)


class Backend:
    """Arithmetic on one device, with the memory limit and the progress bar of one call."""

    block_bytes = 2**26
    slab_rows = 512
    """The longest running sum. Rounding grows with its length, and the estimates assume this."""
    rates = Rates()
    on_host = False
    sparse: Any = None
    """The module with this device's sparse matrices, if it has one."""
    workers = 1

    def __init__(self, xp: Any, device: Any, name: str, *, trusts_float32: bool = True) -> None:
        self.xp, self.device, self.name = xp, device, name
        self.trusts_float32 = trusts_float32
        self.memory_limit: int | None = None
        self.progress = Progress(False)

    def session(self, flops: float) -> AbstractContextManager[Any]:
        """The context in which all work on this backend runs."""
        # Overflow and NaN are found from the results, and get their own errors.
        return np.errstate(all="ignore")

    # Memory

    def capacity(self) -> int:
        return host_memory()

    def budget(self) -> int:
        return min(self.capacity(), self.memory_limit or self.capacity())

    def require(self, size: float, what: str, remedy: str, *, output: bool = False) -> None:
        """Refuse work that cannot fit. Results are not working memory, so no limit binds them."""
        available = self.capacity() if output else self.budget()
        if size > available:
            bound = "memory_limit is" if available < self.capacity() else f"{self.name} has"
            raise MemoryError(
                f"{what} needs {format_bytes(size)}, and {bound} {format_bytes(available)}. "
                + remedy
            )

    # Moving and making arrays

    def dtype(self, dtype: DType) -> Any:
        return getattr(self.xp, dtype.name)

    def asarray(self, array: Array, dtype: DType | None = None) -> Array:
        """The array on this device, from the host or from this library."""
        if isinstance(array, np.ndarray):
            # A copy, because other libraries refuse read-only, reversed or big-endian memory.
            array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
        array = self.xp.asarray(array, device=self.device)
        return array if dtype is None else self.astype(array, dtype)

    def astype(self, array: Array, dtype: DType) -> Array:
        return self.xp.astype(array, self.dtype(dtype), copy=False)

    def to_host(self, array: Array) -> Host:
        return to_host(array)

    def empty(self, shape: tuple[int, ...], dtype: DType = F64) -> Array:
        return self.xp.empty(shape, dtype=self.dtype(dtype), device=self.device)

    def zeros(self, shape: tuple[int, ...], dtype: DType = F64) -> Array:
        return self.xp.zeros(shape, dtype=self.dtype(dtype), device=self.device)

    def diagonal(self, matrix: Array) -> Host:
        return self.to_host(self.xp.linalg.diagonal(matrix))

    def take(self, array: Array, indices: Host, axis: int) -> Array:
        return self.xp.take(array, self.asarray(indices), axis=axis)

    def uploader(self, shape: tuple[int, int]) -> Uploader:
        return Uploader(self)

    # Blocks

    def run(
        self, spans: Sequence[slice], work: Callable[[Iterator[slice]], T], workers: int
    ) -> list[T]:
        """Hand the spans to the workers in fixed runs. The results come back in order."""
        return [work(iter(spans))]

    def centre(
        self, raw: Array, shift: Array | None, dtype: DType, scratch: Scratch, *, own: bool
    ) -> Array:
        """raw − shift as `dtype`, subtracted in the shift's precision.

        Unless `own` is set, the result may be a view of the input.
        """
        if shift is None:
            return self.xp.astype(raw, self.dtype(dtype), copy=own)
        return self.astype(self.xp.astype(raw, shift.dtype, copy=False) - shift, dtype)

    def matmul(self, a: Array, b: Array) -> Array:
        return self.xp.matmul(a, b)

    def affine(self, a: Array, b: Array, bias: Array | None, out: Array) -> None:
        """out = a b − bias."""
        product = self.matmul(a, b)
        out[...] = self.xp.astype(product if bias is None else product - bias, out.dtype)

    def cross(self, a: Array, b: Array, *, longest: int | None = None) -> Array:
        """aᵀb, as float64 sums of short running sums: of at most `longest` terms, if given."""
        return self.by_slabs(self._slab_cross, a, b, min(self.slab_rows, longest or self.slab_rows))

    def column_sums(self, block: Array, roots: Array | None) -> Array:
        """rootsᵀ block, where no roots means ones."""
        if roots is None:
            roots = self.xp.ones(block.shape[0], dtype=block.dtype, device=self.device)
        return self.cross(roots[:, None], block)[0, :]

    def column_squares(self, block: Array) -> Array:
        return self.column_sums(block * block, None)

    def row_squares(self, block: Array) -> Array:
        return self.xp.sum(block * block, axis=1)

    def by_slabs(
        self, product: Callable[[Array, Array], Array], a: Array, b: Array, slab: int
    ) -> Array:
        """Σ product(a's slab, b's slab), where `product` adds up a stack of slabs in float64."""
        rows = a.shape[0]
        # The stack of results stays no larger than a block.
        stride = slab * max(1, self.block_bytes // (8 * max(1, a.shape[1] * b.shape[1])))
        whole = rows - rows % slab
        runs = [(i, min(i + stride, whole), slab) for i in range(0, whole, stride)]
        if whole < rows:
            runs.append((whole, rows, rows - whole))
        total = None
        for start, stop, length in runs:
            slabs = (stop - start) // length
            left = self.xp.reshape(a[start:stop, :], (slabs, length, a.shape[1]))
            right = self.xp.reshape(b[start:stop, :], (slabs, length, b.shape[1]))
            part = product(left, left if a is b else right)
            total = part if total is None else total + part
        return total

    def _slab_cross(self, a: Array, b: Array) -> Array:
        xp = self.xp
        return xp.sum(xp.matmul(xp.matrix_transpose(a), b), axis=0, dtype=xp.float64)

    # Factorisations of small float64 matrices

    def factorising(self, flops: float) -> AbstractContextManager[Any]:
        """The context for one call into LAPACK or its equivalent."""
        return nullcontext()

    def eigh(self, matrix: Array) -> tuple[Host, Array]:
        """Eigenvalues in falling order, on the host, and their eigenvectors as columns."""
        with self.factorising(10 * matrix.shape[0] ** 3):
            values, vectors = self.xp.linalg.eigh(self._finite(matrix))
        return self.to_host(self._finite(values))[::-1], self._finite(self.xp.flip(vectors, axis=1))

    def svd(self, matrix: Array) -> tuple[Array, Host, Array]:
        """The thin SVD as U, σ and V, with σ on the host."""
        with self.factorising(20 * math.prod(matrix.shape) * min(matrix.shape)):
            left, values, right = self.xp.linalg.svd(self._finite(matrix), full_matrices=False)
        return self._finite(left), self.to_host(self._finite(values)), self._finite(right.T)

    def triangle(self, block: Array) -> Array:
        """The R of a Householder QR. It runs once per block, so its caller checks the result."""
        xp, width = self.xp, block.shape[1]
        # On repeated rows, the rounding of a reflection grows in proportion to its length.
        slab = max(256, min(4 * width, 1024), 2 * width + 2)
        while block.shape[0] > 3 * slab // 2:
            slabs = -(-block.shape[0] // slab)
            length = block.shape[0] // slabs
            stack = xp.reshape(block[: slabs * length, :], (slabs, length, width))
            factors = xp.reshape(self._r_factor(stack), (-1, width))
            is_whole = slabs * length == block.shape[0]
            block = factors if is_whole else xp.concat([factors, block[slabs * length :, :]])
        return self._r_factor(block)

    def _r_factor(self, matrices: Array) -> Array:
        return self.xp.linalg.qr(matrices)[1]

    def cholesky(self, matrix: Array) -> Array | None:
        """Upper R with RᵀR = matrix, or None if the matrix is not positive definite."""
        try:
            with self.factorising(matrix.shape[0] ** 3):
                lower = self.xp.linalg.cholesky(self._finite(matrix))
        except Exception as error:
            # Each library has its own, unrelated, LinAlgError.
            if type(error).__name__.endswith("LinAlgError"):
                return None
            raise
        return lower.T if bool(self.xp.all(self.xp.isfinite(lower))) else None

    def _finite(self, array: Array) -> Array:
        """Accelerator solvers can report success on, or with, numbers that are not finite."""
        if not bool(self.xp.all(self.xp.isfinite(array))):
            raise DeviceError(
                f"A factorisation on {self.name} met or gave values that are not finite. "
                "Try device='cpu', and please report this."
            )
        return array


class Uploader:
    """Brings the blocks of one array to the device."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def resident(self) -> Array | None:
        """The whole array, once it has been kept on the device."""
        return None

    def upload(self, block: Array, axis: int, span: slice) -> Array:
        return self.backend.asarray(block)
