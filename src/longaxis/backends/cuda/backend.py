"""The backend for a CUDA card: its arithmetic, joined to the blocks that are built on it."""

from __future__ import annotations

from typing import Any

from longaxis.backends.base import Block
from longaxis.backends.centring import Centring
from longaxis.backends.cuda.batched import CudaStack
from longaxis.backends.cuda.card import Card
from longaxis.backends.cuda.dense_block import CudaBlock
from longaxis.backends.cuda.projector import projector
from longaxis.backends.cuda.sparse_block import CudaSparseBlock, densify
from longaxis.dtypes import F64, Array, DType


class CudaBackend(Card):
    def block(self, raw: Array, centring: Centring, dtype: DType) -> Block:
        if centring.fine is None and centring.down is None:
            return CudaBlock(self, raw, dtype, centring)
        centred, roots = centring.apply(self, raw, dtype)
        return CudaBlock(self, centred, dtype, Centring(first=centring.first), roots)

    def sparse_block(self, raw: Any, centring: Centring, dtype: DType) -> Block:
        return CudaSparseBlock.of(self, raw, centring, F64)

    def stack(self, matrices: Array) -> CudaStack:
        return CudaStack(self, matrices)

    def densify(self, matrix: Any) -> Array:
        return densify(self, matrix)

    def projector(self, matrix: Array, rank: int, slack: int) -> Array | None:
        return projector(self, matrix, rank, slack)
