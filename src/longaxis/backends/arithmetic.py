"""Products and factorisations in any array-API library: the reference for the faster ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.libraries import is_linalg_error, to_host
from longaxis.dtypes import F64, Array, DType, Host
from longaxis.errors import DeviceError


class Rates(NamedTuple):
    """Rough relative costs for planning, in units of one float64 flop of a large product.

    They are constants, because a plan that used timings would not give the same bits twice. The
    defaults were measured with NumPy and OpenBLAS on two Zen 5 cores.
    """

    read: float = 40.0
    """Loading and centring one float64 entry."""
    square: float = 1.0
    """One flop of a Gram matrix in short running sums, counting half of the matrix."""
    thin: float = 1.75
    """One flop of a product with a few vectors."""
    sparse: float = 13.0
    """One flop of a sparse product."""
    lanes: int = 8
    """Sparse products are cheapest for a multiple of this many vectors."""
    eigh: float = 8.0
    """All eigenvectors of a symmetric matrix, per size² (size + 1000)."""
    eigenvalues: float = 8.0
    """The same for the eigenvalues alone."""
    column: float = 0.0
    """What each column of that matrix adds, on a device that must wait for the one before."""
    purify: float = math.inf
    """One call of `projector`, per size³. It is infinite on a backend that has none."""
    call: float = 3e7
    """The fixed cost of one step of an iteration."""
    float64: float = 1.0
    """How many times its price a float64 pass costs, on a card with few units for that type."""


class Integers(NamedTuple):
    """A Gram pass in 16-bit integers, on a backend that has such products."""

    price: float = 0.29
    """Its time, relative to float64."""
    fewest_columns: int = 48
    """With fewer, rounding the entries to integers costs more time than it saves."""
    scales_runs: bool = True
    """Whether each short run of rows has units of its own, and not each block."""


class Spectrum(NamedTuple):
    """The eigenvalues of a symmetric matrix in falling order, and a way to their vectors."""

    values: Host
    leading: Callable[[int], Array]
    """At least that many leading eigenvectors, as columns: all, if they came for free."""


class Arithmetic:
    """Arithmetic on one device."""

    slab_rows = 512
    """The most rows in one running sum. Longer sums round more than the error estimates allow."""
    sparse_slab_rows = 2**14
    """The most rows whose entries a sparse product may add up in one running sum."""
    rates = Rates()
    on_host = has_integer_products = fills_gaps = False
    kernels = "none"
    """The CPU's compiled kernels that it runs."""
    long_sum_price: float | None = None
    """The time of `Block.long_gram` over that of `Block.gram`, or None if its blocks lack it."""
    integers = Integers()
    sparse: Any = None
    """The module with this device's sparse matrices, if it has one."""

    def __init__(
        self, xp: ModuleType, device: Any, name: str, *, trusts_float32: bool = True
    ) -> None:
        self.xp, self.device, self.name = xp, device, name
        self.trusts_float32 = trusts_float32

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

    def gather(self, *arrays: Array) -> list[Host]:
        """Several float64 arrays on the host, for one wait."""
        return [self.to_host(array) for array in arrays]

    def keep(self, array: Array) -> Any:
        """As a NumPy or CuPy array that later calls may read, from any thread or stream."""
        return self.to_host(array)

    def empty(self, shape: tuple[int, ...], dtype: DType = F64) -> Array:
        return self.xp.empty(shape, dtype=self.dtype(dtype), device=self.device)

    def zeros(self, shape: tuple[int, ...]) -> Array:
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self.device)

    def diagonal(self, matrix: Array) -> Host:
        return self.to_host(self.xp.linalg.diagonal(matrix))

    # Blocks of a table

    def operand(self, matrix: Array, dtype: DType) -> Array:
        """A matrix in the form in which every block of a pass is best multiplied by it."""
        return self.asarray(matrix, dtype)

    def wants_workers(self, vectors: int, *, factorises: bool) -> bool:
        """Whether its work on one block leaves the other cores idle."""
        return False

    def sparse_gram_cost(self, indices: Array, starts: Host, width: int) -> float:
        """For these CSR rows. It is infinite for CuPy, whose product can be silently wrong."""
        return math.inf

    def csr(self, parts: tuple[Array, Array, Array], shape: tuple[int, int]) -> Any:
        """From entries, indices and pointers in canonical form. The last two have one type."""
        return self.sparse.csr_array(parts, shape=shape)

    def densify(self, matrix: Any) -> Array:
        return matrix.toarray()

    # Products

    def matmul(self, a: Array, b: Array) -> Array:
        return self.xp.matmul(a, b)

    def combine_rows(self, weights: Array, matrix: Array) -> Array:
        """weights · matrix, for a vector of weights on the host or on this device."""
        return self.xp.matmul(self.asarray(weights), matrix)

    def cross(self, a: Array, b: Array, longest: int | None = None) -> Array:
        """aᵀb, as float64 sums of short running sums: of at most `longest` terms, if given."""
        return self._by_slabs(a, b, min(self.slab_rows, longest or self.slab_rows))

    def _by_slabs(self, a: Array, b: Array, slab: int) -> Array:
        xp, (rows, width) = self.xp, a.shape
        # The stack of the slabs' products stays smaller than the operands.
        stride = slab * max(1, rows // max(1, 2 * min(width, b.shape[1])))
        whole = rows - rows % slab
        runs = [(i, min(i + stride, whole), slab) for i in range(0, whole, stride)]
        if whole < rows:
            runs.append((whole, rows, rows - whole))
        total = None
        for start, stop, length in runs:
            slabs = (stop - start) // length
            left = xp.reshape(a[start:stop, :], (slabs, length, width))
            right = left if a is b else xp.reshape(b[start:stop, :], (slabs, length, b.shape[1]))
            part = self._stack_sum(xp.matmul(xp.matrix_transpose(left), right))
            if total is None:
                total = part
            else:
                total += part
        return self.zeros((width, b.shape[1])) if total is None else total

    def _stack_sum(self, stack: Array) -> Array:
        return self.xp.sum(stack, axis=0, dtype=self.xp.float64)

    def subtract_outer(self, matrix: Array, column: Array, row: Array) -> Array:
        """matrix − column rowᵀ, in the matrix's own memory."""
        matrix -= column[:, None] * row
        return matrix

    def row_squares(self, matrix: Array) -> Array:
        return self.xp.sum(matrix * matrix, axis=1)

    # Factorisations of small float64 matrices

    def factoriser(self, matrix: Array) -> tuple[Arithmetic, Array]:
        """The backend that should factorise this matrix, and the matrix on its device."""
        return self, matrix

    def spectrum(self, matrix: Array, count: int | None = None) -> Spectrum:
        """`count` is about how many vectors will be asked for, or None for all."""
        with self.checking():
            values, vectors = self.xp.linalg.eigh(self._finite(matrix))
        vectors = self._finite(self.xp.flip(vectors, axis=1))
        return Spectrum(self.to_host(self._finite(values))[::-1], lambda _: vectors)

    def projector(self, matrix: Array, rank: int, slack: int) -> Array | None:
        """A matrix with the eigenvectors of this one, which must be positive semi-definite.

        Its eigenvalues are near 1 for the first `rank` − `slack` of them, and near 0 past
        `rank` + `slack`. None if ties prevent that, or if this backend has no fast way to it.
        """
        return None

    def eigh(self, matrix: Array) -> tuple[Host, Array]:
        values, leading = self.spectrum(matrix)
        return values, leading(len(values))

    def svd(self, matrix: Array) -> tuple[Array, Host, Array]:
        """The thin SVD as U, σ and V, with σ on the host."""
        with self.checking():
            left, values, right = self.xp.linalg.svd(self._finite(matrix), full_matrices=False)
        return self._finite(left), self.to_host(self._finite(values)), self._finite(right.T)

    def singular_values(self, matrix: Array) -> Host:
        return self.svd(matrix)[1]

    def triangle(self, matrix: Array) -> Array:
        """The R of a Householder QR. It runs once per block, so its caller checks the result."""
        return self.triangles(matrix)

    def triangles(self, matrix: Array) -> Array:
        """The same for a matrix with any leading axes."""
        xp, leading, width = self.xp, matrix.shape[:-2], matrix.shape[-1]
        # On repeated rows, the rounding of a reflection grows in proportion to its length.
        slab = max(256, min(4 * width, 1024), 2 * width + 2)
        if slab > 256 and matrix.shape[-2] > 1:
            matrix = self._stirred(matrix)
        while (rows := matrix.shape[-2]) > 3 * slab // 2:
            slabs = -(-rows // slab)
            whole = rows // slabs * slabs
            stack = xp.reshape(matrix[..., :whole, :], (*leading, slabs, rows // slabs, width))
            factors = xp.reshape(self._r_factor(stack), (*leading, -1, width))
            rest = [matrix[..., whole:, :]] * (whole < rows)
            matrix = xp.concat([factors, *rest], axis=-2) if rest else factors
        return self._r_factor(matrix)

    def _stirred(self, matrix: Array) -> Array:
        """With each pair of rows turned by its own angle: the same R, but no repeated rows."""
        half, is_odd = divmod(matrix.shape[-2], 2)
        angles = np.arange(half, dtype=F64)[:, None]
        cos, sin = self.asarray(np.cos(angles)), self.asarray(np.sin(angles))
        upper, lower = matrix[..., :half, :], matrix[..., half : 2 * half, :]
        turned = [upper * cos + lower * sin, lower * cos - upper * sin]
        return self.xp.concat(turned + [matrix[..., -1:, :]] * is_odd, axis=-2)

    def _r_factor(self, matrices: Array) -> Array:
        return self.xp.linalg.qr(matrices)[1]

    def cholesky(self, matrix: Array) -> Array | None:
        """Upper R with RᵀR = matrix, or None if the matrix is not positive definite."""
        try:
            with self.checking():
                lower = self.xp.linalg.cholesky(self._finite(matrix))
        except Exception as error:
            if is_linalg_error(error):
                return None
            raise
        return lower.T if bool(self.xp.all(self.xp.isfinite(lower))) else None

    def inverse_factors(self, matrices: Any) -> tuple[Any, Any]:
        """For a stack of positive definite L Lᵀ, each L⁻¹ and each log det L Lᵀ."""
        xp = self.xp
        with self.checking():
            lower = xp.linalg.cholesky(matrices)
        return self._inverse_of_lower(lower), 2 * xp.sum(xp.log(xp.linalg.diagonal(lower)), axis=1)

    def _inverse_of_lower(self, triangles: Any) -> Array:
        return self.xp.linalg.inv(triangles)

    def checking(self) -> AbstractContextManager[Any]:
        """A context in which a factorisation that fails raises an error."""
        return nullcontext()

    def _finite(self, array: Array) -> Array:
        """Accelerator solvers can report success on, or with, numbers that are not finite."""
        if not bool(self.xp.all(self.xp.isfinite(array))):
            raise DeviceError(
                f"A factorisation on {self.name} met or gave values that are not finite. "
                "Try device='cpu', and please report this."
            )
        return array
