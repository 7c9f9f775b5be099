"""Dense blocks on a card. One kernel centres, converts and sums them, and cuBLAS multiplies."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from longaxis.backends.base import Block
from longaxis.backends.centring import Centring
from longaxis.backends.cuda import digits, kernel
from longaxis.backends.cuda.card import Card
from longaxis.dtypes import F64, Array, DType, Parts

_PLAIN = Centring()


class CudaBlock(Block):
    """Rows as they are stored, with the centring that a kernel applies when they are used."""

    backend: Card

    def __init__(
        self,
        backend: Card,
        raw: Any,
        dtype: DType,
        centring: Centring = _PLAIN,
        roots: Array | None = None,
    ) -> None:
        """`roots` are for rows that carry their weights already."""
        self.backend, self.raw, self.dtype, self.centring = backend, raw, dtype, centring
        self.roots = backend.vector(roots if centring.roots is None else centring.roots[:], dtype)

    @cached_property
    def array(self) -> Any:
        return self._read(0)[0]

    def transposed(self) -> Block:
        return _Transposed(self)

    def mapped(self, function: Callable[[Any], Array]) -> Block:
        # In float64, or a column of float32 subnormals would pass for a constant one.
        entries = self.backend.astype(function(self._as(F64).array), F64)
        return CudaBlock(self.backend, entries, F64)

    def sums(self) -> Array:
        return self._read(1, keeps=False)[1][0]

    def moments(self) -> Parts:
        totals = self._read(2, keeps=False)[1]
        return totals[0], totals[1]

    def gram(self, *, sums: bool) -> Parts:
        self.array, totals = self._read(int(sums))
        square = self.backend.cross(self.array, self.array)
        return (square, totals[0]) if sums else (square,)

    def exact_gram(self, *, sums: bool) -> Parts:
        if self.backend.has_integer_products:
            return digits.integer_gram(self.backend, self.raw, self._steps(), None)[: 1 + sums]
        if not self.backend.has_fast_float64:
            return super().exact_gram(sums=sums)
        # No sum of products of bytes outgrows a float64.
        return self.long_gram(len(self.raw), sums=sums)

    def integer_gram(self) -> Parts:
        return digits.integer_gram(self.backend, self.raw, self._steps(), self.centring.first)

    def long_gram(self, longest: int, *, sums: bool) -> Parts:
        """As `gram`, in float64 running sums of up to this many terms."""
        backend, (rows, width) = self.backend, self.raw.shape
        square, total = backend.zeros((width, width)), backend.zeros((width,))
        for start in range(0, rows, longest):
            centred, totals = self._as(F64, slice(start, start + longest))._read(int(sums))
            backend.add_square(centred, square)
            if sums:
                total += totals[0]
            # Before the next is made.
            del centred
        square = backend.mirrored(square)
        return (square, total) if sums else (square,)

    def times(self, basis: Array, offset: Any = None) -> Block:
        if self.roots is None:
            # As a shift, the offset is subtracted by the kernel that finds the sums.
            return CudaBlock(self.backend, self._times(basis), self.dtype, Centring(offset))
        projected = super().times(basis, offset).dense()
        return CudaBlock(self.backend, projected, self.dtype, roots=self.roots)

    def product(self, basis: Array, offset: Array | None = None) -> Parts:
        projected = self.times(basis, offset)
        # The square first, since its one trip through Z also subtracts the offset.
        square = projected.gram(sums=offset is not None)
        return self.cross(projected.dense()), *square

    def affine(self, matrix: Any, bias: Array | None, out: Any) -> None:
        if bias is None and out.dtype == self.dtype == matrix.dtype and out.flags.forc:
            self.backend.gemm(self.array, matrix, out)
        else:
            self.backend.store(self._times(matrix), bias, out)

    def _as(self, dtype: DType, rows: slice = slice(0, None)) -> CudaBlock:
        """These rows of it, in another type."""
        roots = None if self.roots is None else self.roots[rows]
        return CudaBlock(self.backend, self.raw[rows], dtype, self.centring.part(0, rows), roots)

    def _read(self, powers: int, *, keeps: bool = True) -> tuple[Any, Any]:
        """Y in a layout that cuBLAS reads, if it `keeps` that, and the sums of its powers."""
        backend, raw, dtype, centring = self.backend, self.raw, self.dtype, self.centring
        is_ready = centring.is_plain and raw.dtype == dtype and raw.flags.forc
        if is_ready and not powers:
            return raw, None
        out = backend.empty_like(raw, dtype) if keeps and not is_ready else None
        totals = kernel.centre(backend.cupy, raw, dtype, self._steps(), out, powers)
        return raw if is_ready else out, totals

    def _steps(self) -> kernel.Preparation:
        backend, dtype, centring = self.backend, self.dtype, self.centring
        return kernel.Preparation(
            backend.vector(centring.shift, kernel.exact_type(self.raw.dtype, dtype)),
            backend.vector(centring.up, dtype),
            None if centring.roots is None else self.roots,
            self.roots,
        )


class _Transposed(CudaBlock):
    """It is centred only if it is used as it is, since some passes just turn it back."""

    def __init__(self, block: CudaBlock) -> None:
        self.backend, self.dtype, self.roots, self._block = block.backend, block.dtype, None, block
        self.centring = Centring(first=block.centring.first)

    @cached_property
    def raw(self) -> Any:
        return self._block.array.T

    def transposed(self) -> Block:
        return self._block
