"""Arithmetic on one card."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np

from longaxis.backends.arithmetic import Arithmetic, Integers, Rates, Spectrum
from longaxis.backends.base import Backend
from longaxis.backends.cuda import kernel
from longaxis.backends.cuda.loading import first_use_of, load_cupy
from longaxis.backends.host import host_backend
from longaxis.backends.libraries import lies_on
from longaxis.dtypes import F32, F64, Array, DType, Host
from longaxis.errors import DeviceError

_PURIFYING = 60.0
"""The flops of a projector, per size³: thirty products."""
TRIED_CARDS: set[int] = set()
"""Those on which every library that a fit needs has worked."""


class Card(Backend):
    """CuPy on one card, on the caller's current stream."""

    # A card has far more flops per byte, and per launch, than a CPU.
    rates = Rates(
        read=300.0, square=3.7, sparse=100.0, eigh=35.0, eigenvalues=35.0, column=6e8, call=4e10
    )
    integers = Integers(price=0.08, fewest_columns=1, scales_runs=False)
    # Only a card can tell whether these settings are right, so `bench.choices` times both sides.
    rounds_to_integers = purifies = False
    """digits.py and projector.py have not run on a card yet. Turn each on once its tests have."""
    fast_ratio = 2
    """Float32's speed over float64's on cards for data centres, where tensor cores then close the
    gap. Other cards have 32 or 64."""
    syrk_width = 1024
    """From here on syrk halves the flops. A smaller triangle may leave most of a card idle."""
    host_width = 256
    """Up to here the host factorises a matrix, which is faster than the card's solvers."""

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
        ratio = device.attributes.get("SingleToDoublePrecisionPerfRatio", 64)
        # Tensor cores take integers from Turing on.
        self.has_integer_products = self.rounds_to_integers and int(device.compute_capability) >= 75
        self.has_fast_float64 = ratio <= self.fast_ratio
        self.rates = self.rates._replace(
            float64=1.0 if self.has_fast_float64 else ratio / 2,
            purify=_PURIFYING if self.purifies else math.inf,
        )
        # With fast float64, long sums are priced just under float32, so that they are tried first.
        self.long_sum_price = 0.45 if self.has_fast_float64 else 0.7
        if device.id not in TRIED_CARDS:
            self._try_libraries()

    def _try_libraries(self) -> None:
        with self.device, first_use_of("NVRTC, cuBLAS and cuSOLVER"):
            import cupy.cublas

            one = cupy.ones((1, 1), F32)
            cupy.linalg.cholesky(self.astype(self.matmul(one, one), F64))
        TRIED_CARDS.add(self.device.id)

    @cached_property
    def sparse(self) -> Any:
        with first_use_of("cuSPARSE"):
            import cupyx.cusparse
            import cupyx.scipy.sparse
        return cupyx.scipy.sparse

    # Moving and making arrays

    def dtype(self, dtype: DType) -> Any:
        return dtype

    def asarray(self, array: Array, dtype: DType | None = None) -> Array:
        if not lies_on(array, self.device):
            return self.cupy.asarray(self.to_host(array), dtype=dtype)
        return array if dtype is None else self.astype(array, dtype)

    def vector(self, values: Array | None, dtype: DType) -> Array | None:
        return None if values is None else self.asarray(values, dtype)

    def astype(self, array: Any, dtype: DType) -> Array:
        if (array.dtype, dtype) not in ((F32, F64), (F64, F32)):
            return array.astype(dtype, copy=False)
        # CuPy's own cast flushes float32 subnormals to zero.
        matrix = array if array.ndim == 2 else array.reshape(array.size, 1)
        out = self.empty_like(matrix, dtype)
        self.store(matrix, None, out)
        return out if array.ndim == 2 else out.reshape(array.shape)

    def store(self, matrix: Array, bias: Array | None, out: Array) -> None:
        """out = matrix − bias, for any layouts and either type of float."""
        shift = self.vector(bias, kernel.exact_type(matrix.dtype, out.dtype))
        kernel.centre(self.cupy, matrix, out.dtype, kernel.Preparation(shift), out)

    def gather(self, *arrays: Any) -> list[Host]:
        joined = self.to_host(self.cupy.concatenate([a.reshape(a.size) for a in arrays]))
        parts = np.split(joined, np.cumsum([a.size for a in arrays[:-1]], dtype=int))
        return [part.reshape(a.shape) for part, a in zip(parts, arrays, strict=True)]

    def keep(self, array: Array) -> Array:
        self.cupy.cuda.get_current_stream().synchronize()
        return array

    def empty(self, shape: tuple[int, ...], dtype: DType = F64) -> Array:
        return self.cupy.empty(shape, dtype)

    def empty_like(self, matrix: Array, dtype: DType) -> Any:
        """Contiguous, in the order that is nearest to that of the matrix."""
        return self.cupy.empty(matrix.shape, dtype, "F" if kernel.is_by_columns(matrix) else "C")

    # Sparse matrices

    def csr(self, parts: tuple[Array, Array, Array], shape: tuple[int, int]) -> Any:
        # Given the parts, the constructor would wait to check them, and so would each product.
        matrix = self.sparse.csr_array(shape, dtype=parts[0].dtype)
        matrix.data, matrix.indices, matrix.indptr = parts
        matrix.has_canonical_format = True
        return matrix

    # Products

    def matmul(self, a: Array, b: Array) -> Array:
        if F64 in (a.dtype, b.dtype):
            return self.astype(a, F64) @ self.astype(b, F64)
        # `@` drops to TF32 under CUPY_TF32=1, and gemm never does.
        return self.gemm(a, b, self.empty((a.shape[0], b.shape[1]), F32))

    def gemm(self, a: Any, b: Any, out: Any, beta: float = 0.0) -> Array:
        """out = a b + beta · out, in one type."""
        if a.size and b.size:
            return self.cupy.cublas.gemm("N", "N", a, b, out=out, beta=beta)
        # cuBLAS refuses a leading dimension of 0.
        if not beta:
            out[...] = 0.0
        return out

    def add_square(self, matrix: Any, total: Any) -> None:
        """total += matrixᵀ matrix, or the part of that which `mirrored` completes."""
        if len(total) < self.syrk_width:
            self.gemm(matrix.T, matrix, total, beta=1.0)
            return
        # CuPy's syrk is wrong for other layouts, and copies unless both have the same order.
        assert matrix.flags.forc
        by_rows = matrix.flags.c_contiguous
        out = total if by_rows else total.T
        self.cupy.cublas.syrk("T", matrix, out=out, beta=1.0, lower=by_rows)

    def mirrored(self, total: Any) -> Array:
        if len(total) < self.syrk_width:
            return total
        square = self.cupy.ascontiguousarray(total + total.T)
        square.reshape(-1)[:: len(total) + 1] = total.diagonal()
        return square

    def cross(self, a: Array, b: Array, longest: int | None = None) -> Array:
        if a.shape[0] <= min(self.slab_rows, longest or self.slab_rows):
            return self.astype(self.matmul(a.T, b), F64)
        # A stacked product copies its transposed operand, which should be the smaller one.
        if a.shape[1] > b.shape[1]:
            return super().cross(b, a, longest).T
        return super().cross(a, b, longest)

    def _stack_sum(self, stack: Any) -> Array:
        slabs, rows, columns = stack.shape
        total = kernel.column_sums(self.cupy, stack.reshape(slabs, rows * columns))
        return total.reshape(rows, columns)

    # Factorisations

    def factoriser(self, matrix: Array) -> tuple[Arithmetic, Array]:
        if matrix.shape[0] > self.host_width:
            return self, matrix
        on_host = self.to_host(matrix)
        # With values that are not finite, the card's own checks raise the error.
        return (host_backend(), on_host) if np.isfinite(on_host).all() else (self, matrix)

    def spectrum(self, matrix: Array, count: int | None = None) -> Spectrum:
        small, placed = self.factoriser(matrix)
        if small is self:
            return super().spectrum(matrix, count)
        values, leading = small.spectrum(placed, count)
        return Spectrum(values, lambda wanted: self.asarray(leading(wanted)))

    def _inverse_of_lower(self, triangles: Any) -> Array:
        from cupyx.scipy.linalg import solve_triangular

        # One batched call at any size. CuPy's `inv` would factorise each triangle again.
        identities = self.cupy.broadcast_to(self.cupy.eye(triangles.shape[1]), triangles.shape)
        return solve_triangular(triangles, self.cupy.ascontiguousarray(identities), lower=True)

    def checking(self) -> AbstractContextManager[Any]:
        # By default CuPy never reads cuSOLVER's status.
        return self.cupyx.errstate(linalg="raise")

    def triangles(self, matrix: Array) -> Array:
        # Without slabs, because CuPy would factorise them one at a time.
        # R is a view that would keep the block-sized work array alive.
        return self.cupy.linalg.qr(matrix, mode="r").copy()
