"""Stacks on a card, without the routines that CuPy runs for one matrix at a time."""

from __future__ import annotations

from typing import Any

from longaxis.backends.cpu import NUMPY
from longaxis.backends.cuda.card import Card
from longaxis.backends.stack import Stack
from longaxis.dtypes import Array

_LARGEST_BATCHED_SVD = 32
_NEGLIGIBLE = 1e-200
"""A squared length, beside entries near 1. Far below it, underflow would spoil a reflection."""


class CudaStack(Stack):
    backend: Card

    def svd(self, matrices: Any) -> tuple[Array, Array]:
        if max(matrices.shape[1:]) <= _LARGEST_BATCHED_SVD:
            return super().svd(matrices)
        # Past that size, cuSOLVER would take many launches for each matrix.
        on_host = NUMPY.stack(self.backend.to_host(matrices))
        values, axes = on_host.svd(on_host.array)
        return self.backend.asarray(values), self.backend.asarray(axes)

    def triangles(self, matrices: Any) -> Array:
        """By Householder reflections, each for one column of all the matrices."""
        cupy, width = self.backend.cupy, matrices.shape[2]
        exponents = cupy.frexp(cupy.abs(matrices).max(axis=(1, 2), keepdims=True))[1]
        # With the columns as rows, every sum is a tree over adjacent entries.
        columns = cupy.ascontiguousarray(cupy.swapaxes(cupy.ldexp(matrices, -exponents), 1, 2))
        for step in range(width):
            rest = columns[:, step:, step:]
            normal = rest[:, :1].copy()
            squares = cupy.square(normal).sum(axis=2, keepdims=True)
            first = normal[:, :, :1]
            length = cupy.copysign(cupy.sqrt(squares), first)
            first += length
            divisor = cupy.where(squares > _NEGLIGIBLE, length * first, float("inf"))
            rest -= (rest * normal).sum(axis=2, keepdims=True) / divisor * normal
            rest[:, :1, :1] = cupy.where(squares > _NEGLIGIBLE, -length, 0.0)
        return cupy.ldexp(cupy.triu(cupy.swapaxes(columns[:, :, :width], 1, 2)), exponents)

    def solve(self, sides: Any, *, is_definite: bool, logs: bool) -> tuple[Array, ...]:
        if not is_definite:
            return super().solve(sides, is_definite=False, logs=logs)
        # CuPy's `solve` is a Python loop past 256 columns, and `slogdet` would factorise again.
        inverse, log_determinants = self.backend.inverse_factors(self.array)
        halfway = (inverse @ sides[:, :, None])[:, None, :, 0]
        solutions = (halfway @ inverse)[:, 0, :]
        return (solutions, log_determinants) if logs else (solutions,)
